"""Structured logs: one JSON object a line, or plain text on a terminal."""

import logging
import os
import sys
from datetime import UTC, datetime

import msgspec

from trueup.core.domain.failure import Failure
from trueup.core.runtime.errors import leaves
from trueup.core.runtime.tracing import trace_id, traceparent

_warned: set[str] = set()


class Log:
    """A logger that takes a fixed message, and details as fields. Never log contents or secrets."""

    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(f"trueup.{name}")

    def debug(self, message: str, /, **fields: object) -> None:
        self._logger.debug(message, extra={"fields": fields})

    def info(self, message: str, /, **fields: object) -> None:
        self._logger.info(message, extra={"fields": fields})

    def warning(self, message: str, /, **fields: object) -> None:
        self._logger.warning(message, extra={"fields": fields})

    def once(self, message: str, /, **fields: object) -> None:
        """Log a warning, unless this process has already logged the same message."""
        if message not in _warned:
            _warned.add(message)
            self.warning(message, **fields)

    def failure(self, message: str, error: BaseException, /, **fields: object) -> None:
        """An expected failure is a warning; anything else is a bug, and gets its traceback."""
        if all(isinstance(leaf, Failure) for leaf in leaves(error)):
            self.warning(message, cause=str(next(leaves(error))), **fields)
        else:
            self._logger.error(message, exc_info=error, extra={"fields": fields})


class _Formatter(logging.Formatter):
    def __init__(self, *, plain: bool) -> None:
        super().__init__()
        self._plain = plain

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC)
        level, name = record.levelname.lower(), record.name.removeprefix("trueup.")
        fields: dict[str, object] = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._plain:
            details = "".join(f" {key}={value}" for key, value in fields.items())
            return f"{time:%H:%M:%S} {level:7} {name}: {record.getMessage()}{details}"
        if span := traceparent():
            fields["trace"] = trace_id(span)
        line = {"time": time, "level": level, "logger": name, "message": record.getMessage()}
        return msgspec.json.encode(fields | line, enc_hook=str, order="sorted").decode()


def configure(default_level: str = "info") -> None:
    """Send logs to standard error, at the level in TRUEUP_LOG_LEVEL."""
    level = os.environ.get("TRUEUP_LOG_LEVEL") or default_level
    if level.lower() not in ("debug", "info", "warning", "error"):
        raise Failure(f"TRUEUP_LOG_LEVEL is {level!r}; use debug, info, warning or error")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(plain=sys.stderr.isatty()))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("trueup").setLevel(level.upper())
    # nats-py's way of starting TLS draws this harmless warning each time a connection ends.
    logging.getLogger("asyncio").addFilter(lambda record: "eof_received" not in str(record.msg))
