"""Delta tables that we write, symlink manifests, and what `describe` says of a table."""
