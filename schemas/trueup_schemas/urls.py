"""Checks the HTTP URLs that users give for downloads, gates and health checks."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from trueup_schemas.base import Problem


def url_problems(path: str, url: str) -> Iterable[Problem]:
    """Report a URL that no client could use. It is not quoted, because it may hold a token."""
    if not url.startswith(("http://", "https://")):
        yield Problem(path, "is not a URL", "start it with http:// or https://")
    elif re.search(r"\s", url):
        yield Problem(path, "has a space or a line break", "remove it, or percent-encode it")
    elif not _has_valid_address(url):
        yield Problem(path, "has no valid host or port", "write HOST or HOST:PORT after the //")


def has_login(url: str) -> bool:
    """Whether a URL that has no `url_problems` gives a user before its host."""
    return "@" in urlsplit(url).netloc


def _has_valid_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
