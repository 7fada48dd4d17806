"""Event loops, waiting tasks and worker threads."""
