"""The scheduler: the only layer that knows about event loops and threads."""
