"""A tracer whose ids are the same in every replay. It propagates them but exports nothing."""

import itertools

from trueup.core.runtime.tracing import Tracer


class CountingTracer(Tracer):
    def __init__(self) -> None:
        self._ids = itertools.count(1)

    def _new_id(self, bits: int) -> int:
        return next(self._ids)
