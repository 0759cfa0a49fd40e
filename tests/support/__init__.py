"""What the end-to-end tests share: a table builder, a runner for the binary, and server processes."""
