"""What runs when, and on which stream. Pure: no threads, clock or event loop."""
