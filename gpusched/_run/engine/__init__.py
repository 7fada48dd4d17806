"""Admitted ops, from the queue to their outcome. Only this package changes an op."""
