"""Capturing a function as a CUDA graph, and replaying it.

A call's `arguments` give a key. The `cache` says when to capture it, which the `recorder` does on
the call's thread. The `recording` then turns any arguments with that key into commands.
"""
