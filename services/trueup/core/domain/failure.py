"""The error for failures that are expected. Its text is for operators, and is safe to log."""


class Failure(Exception):
    """Says what failed and what to do next. It never quotes file contents or secrets."""
