"""A FastAPI service that classifies images with a PyTorch model, in batches."""
