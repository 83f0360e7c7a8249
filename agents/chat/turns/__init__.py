"""The turn engine: accepts turns, runs them one at a time, and records how each ended."""
