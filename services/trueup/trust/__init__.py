"""Keys, certificates and credentials. An agent imports only `keys`, `files` and `doors`."""
