"""Device and pinned memory, and host arrays on their way through it."""
