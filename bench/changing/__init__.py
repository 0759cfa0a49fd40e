"""The memory that statements take on a large table."""
