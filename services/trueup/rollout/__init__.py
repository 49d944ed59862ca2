"""Gives each node a target within the budget, and tells how far each pool is. Next: gateway."""
