"""Reading a table: its log, snapshots, filters, pruning and splits."""
