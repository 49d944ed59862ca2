"""Runs on each node and makes the host match its target."""
