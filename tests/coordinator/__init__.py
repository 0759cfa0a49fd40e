"""Jobs, leaders, and what a coordinator shows of them."""
