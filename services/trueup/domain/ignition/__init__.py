"""Ignition as users write it. `review` finds its faults; `versions.lift` makes it a 3.5 config."""
