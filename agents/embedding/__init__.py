"""Running an app in a thread of its own, for a program that shares no event loop with it."""
