"""Arrow Flight, Flight SQL and the Python package, through the clients that people use."""
