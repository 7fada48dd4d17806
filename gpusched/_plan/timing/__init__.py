"""Dispatch by expected device time, for a pump that measures it."""
