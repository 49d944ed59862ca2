"""The agent runs on each node and makes the host match its target.

Start with `rules/journal.py`, which has every transition between the agent's states, including
those after a failed update or reboot. `loop.py` drives them: `staging.py` prepares a target, and
`steps.py` applies, verifies or rolls it back. They reach the world only through the protocols in
`control.py`, which `hosts/`, `images/` and `link.py` implement. `hosts/provisioning.py` has the
order in which a host takes its `accounts/`, `packages/` and `files/`. `upgrading.py` replaces the
agent itself.
"""
