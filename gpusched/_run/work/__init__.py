"""The kinds of work. Each knows how to issue itself, and nothing of when."""
