"""The scheduler for threads that have no event loop."""
