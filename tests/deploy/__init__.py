"""The Compose file, the Kubernetes manifests and the release archive."""
