"""TPC-H's queries, for speed and for their answers."""
