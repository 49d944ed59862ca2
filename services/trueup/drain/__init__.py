"""Takes a node out of service before it is disrupted, and puts it back afterwards."""
