"""A read-only view of the fleet, for browsers.

`pages` serves the files in static/, which hold no data and so need no token. They follow `feed`,
which streams a `summary`, and ask the API for all else. The feed is not part of the public API.
"""
