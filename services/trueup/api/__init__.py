"""Serves the store as a Kubernetes-style HTTPS API, and admits what users write."""
