"""Which model is in use, and whether a newer one may take its place."""
