"""Keeps each MachineSet's replicas, through a provider."""
