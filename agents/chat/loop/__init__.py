"""The model and tool loop."""
