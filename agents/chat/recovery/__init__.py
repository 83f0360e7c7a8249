"""How an interrupted turn gets another try."""
