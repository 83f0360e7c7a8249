"""Method calls between actors: stubs, and how arguments and results are copied."""
