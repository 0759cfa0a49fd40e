"""Reading Parquet, and encoding rows."""
