"""Jobs under random faults."""
