"""Druid's ingestion, one row at a time in plain Python, for the engine to be compared with."""
