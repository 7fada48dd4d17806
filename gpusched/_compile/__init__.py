"""The one path from source to image, so that every backend runs the same bits."""
