"""Gates: outside systems that are asked before a node is granted an update."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated

from trueup_schemas.base import Named, Problem, Struct, doc
from trueup_schemas.urls import has_login, url_problems


class PrometheusGate(Struct):
    """A query that must find nothing, such as one for critical alerts."""

    url: Annotated[str, doc("The server, without /api/v1/query.", max_length=2000)]
    query: Annotated[
        str, doc("A PromQL query. If it returns any series, the gate refuses.", max_length=4000)
    ]


class Gate(Struct):
    """A question to ask before each grant. Give one of http and prometheus."""

    http: Annotated[str, doc("A URL that must answer a GET with 2xx.", max_length=2000)] = ""
    prometheus: PrometheusGate | None = None

    @property
    def url(self) -> str:
        return self.prometheus.url if self.prometheus else self.http

    def problems(self, path: str) -> Iterable[Problem]:
        if bool(self.http) == bool(self.prometheus):
            yield Problem(path, "needs one of http and prometheus", "give exactly one")
            return
        field = f"{path}.prometheus.url" if self.prometheus else f"{path}.http"
        if malformed := list(url_problems(field, self.url)):
            yield from malformed
        elif has_login(self.url):
            yield Problem(field, "has a login, which every reader would see", "remove it")
        if self.prometheus and not self.prometheus.query.strip():
            yield Problem(f"{path}.prometheus.query", "is empty", "give one, such as ALERTS")


class GateQuestion(Struct):
    """Asks a pool's gates whether some nodes may start. A yes is good for one grant to each."""

    nodes: tuple[str, ...]
    since: datetime


class GateAnswer(Named):
    """What a pool's gates last said. It has the pool's name."""

    question: Annotated[str, doc("A digest of the question, and of the gates that were asked.")]
    asked: datetime
    refusal: Annotated[str, doc("Why the answer is no. It is empty for a yes.")] = ""
