"""The parts of the benchmark. Each has `WORKLOADS`, `ROUNDS` and `run`."""
