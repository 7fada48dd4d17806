"""Merging concurrent requests into one call of a function.

A `Request` waits in the `Group` of its shapes until the `Merger` puts it in a `MergedBatch`. The
engine sees only that batch, as one op: a call on a thread or, once a graph is warm, a replay.
"""
