"""The dependency graph: which work must follow which, and which bytes a failure has spoiled."""
