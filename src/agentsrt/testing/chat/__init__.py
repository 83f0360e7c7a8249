"""Chats in a simulation: the tab, the model, and the invariants of a turn."""
