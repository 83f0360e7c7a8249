"""What is stored of a conversation between its turns."""
