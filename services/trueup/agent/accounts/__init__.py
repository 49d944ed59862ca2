"""Users and groups. Their SSH keys and users' passwords are in `files/accounts.py`.

Start with `converging.py`, which decides what to do and what to remember for an undo. It works
through `Tools`: the host's own programs in `programs.py`, or the editor in `tables.py`, which
serves a sandbox and also rehearses each change while a node stages it.
"""
