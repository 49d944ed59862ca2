"""A host's packages: those that a config names, and the upgrades of a patch run.

Staging resolves them and downloads their files, with repository settings and package lists of the
agent's own, so it leaves the host as it is. An update installs those files, and needs no network.

Start with `managed.py`, whose decisions are in `rules/packages.py`. `manager.py` is the protocol
that `apt.py`, `dnf.py` and a sandbox's `recorder.py` implement, and `patching.py` upgrades.
"""
