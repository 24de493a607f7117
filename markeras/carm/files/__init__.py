"""Read projections and their geometry, and write volumes."""
