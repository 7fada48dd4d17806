"""One GPU: its backend, streams and pump, and the code that is loaded on it."""
