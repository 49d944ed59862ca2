"""The commands. This is the only place that wires services together."""
