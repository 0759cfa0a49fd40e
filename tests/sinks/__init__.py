"""Output to folders and to Delta tables."""
