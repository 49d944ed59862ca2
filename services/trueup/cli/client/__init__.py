"""A client of the Kubernetes-style API, and the rules of the commands that use it."""
