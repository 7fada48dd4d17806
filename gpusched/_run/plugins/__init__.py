"""Finding plugins, and choosing a backend from what they offer."""
