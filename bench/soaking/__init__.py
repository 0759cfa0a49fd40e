"""The soak test. bench/soak runs it."""
