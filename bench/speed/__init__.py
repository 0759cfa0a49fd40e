"""The speed and memory benchmark. bench/run runs it."""
