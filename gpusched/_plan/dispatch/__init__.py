"""Which queued job goes to the device next, and on which stream."""
