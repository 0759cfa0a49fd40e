"""The load test. bench/load runs it."""
