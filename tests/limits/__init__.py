"""The limits in docs/limits.md."""
