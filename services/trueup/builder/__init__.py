"""Builds, checks and pushes the OS images of pools in image mode."""
