"""Object stores on loopback, and what stands between them and a client."""
