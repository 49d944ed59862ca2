"""Whole fleets on virtual time: the production services and agents, in a world that misbehaves.

Start at `run.py`. The world's parts are in `store`, `network`, `hosts`, `registry`, `cluster` and
`cloud`; `operator` and `mishaps` act on it; `safety` and `ending` judge it against `truth`.
"""
