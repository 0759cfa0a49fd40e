"""Incremental reads: ranges of commits, changes, and runs that remember their position."""
