"""Limits what planners may learn, and what editors who are limited to pools may change.

Start with `pool_limits`, which judges a change by the pools that `reach` says it affects. `private`
hides private contents from planners.
"""
