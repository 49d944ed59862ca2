"""Finds out who holds a bearer token. `http/permissions.py` then says what that caller may do."""
