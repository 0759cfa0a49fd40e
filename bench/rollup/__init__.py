"""The benchmark behind bench/rollup-memory."""
