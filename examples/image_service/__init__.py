"""A FastAPI service that finds the edges in an image. README.md says how to run it."""
