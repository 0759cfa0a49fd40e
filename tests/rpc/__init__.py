"""Connections: TLS, tokens, and logging in to etcd."""
