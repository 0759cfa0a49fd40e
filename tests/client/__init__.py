"""Reaching a cluster, streaming from it, and the loop of batches."""
