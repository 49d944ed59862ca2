"""Pure rules that several services need. Nothing here waits, reads a clock or has state."""
