"""Passes queries for a node's journal to that node, and stores its answers for the API."""

from collections.abc import Iterator
from datetime import datetime

from trueup.core.domain.steps import Delete, Put, Step
from trueup.core.domain.view import View
from trueup_schemas.node_logs import LogAnswer, LogQuery

READS = (LogQuery, LogAnswer)


def open_queries(view: View, node: str) -> tuple[LogQuery, ...]:
    own = (query for query in view.all(LogQuery).values() if query.node == node)
    return tuple(query for query in own if not view.get(LogAnswer, query.name))


def record(view: View, node: str, answer: LogAnswer) -> Iterator[Step]:
    """A node can answer only what it was asked, and only once."""
    if any(query.name == answer.name for query in open_queries(view, node)):
        yield Put(answer)


def clear(view: View, name: str, _: datetime) -> Iterator[Step]:
    if not view.get(LogQuery, name):
        yield Delete(LogAnswer, name)
