"""Keeps the stock boot images of MachineSets current, and leaves all others alone."""
