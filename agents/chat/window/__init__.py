"""What a model is shown of a conversation that may be larger than it can take."""
