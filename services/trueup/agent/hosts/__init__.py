"""The two kinds of host, and the programs and probes that they use."""
