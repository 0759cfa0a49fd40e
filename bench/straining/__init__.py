"""The benchmark behind bench/strain."""
