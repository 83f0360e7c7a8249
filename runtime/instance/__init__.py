"""One life of an actor in memory: its mailbox, its tasks, its two gates and its end."""
