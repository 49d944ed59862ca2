"""The file work of both hosts: from a config to a layout, and from a layout to the disk."""
