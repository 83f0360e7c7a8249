"""Messages, chunks and tool states. Nothing in this folder does I/O."""
