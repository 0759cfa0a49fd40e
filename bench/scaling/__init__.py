"""The scale-out benchmark. bench/scale-out runs it."""
