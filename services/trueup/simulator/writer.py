"""How the simulated user writes objects: through admission, and with a note for `revert`."""

from typing import Any

import msgspec
from msgspec.structs import replace

from trueup.api.rules.admission.checks import admit
from trueup.core.objects.stamping import stamp
from trueup.core.runtime.tracing import traceparent
from trueup.simulator.checks.safety import OPERATOR
from trueup.simulator.fleet import SimulatedFleet
from trueup_schemas.history import Provenance
from trueup_schemas.resource import Resource


class Writer:
    def __init__(self, fleet: SimulatedFleet) -> None:
        self._fleet, self._world = fleet, fleet.world
        self._records, self._rng = fleet.world.records, fleet.world.rng
        self._undo: list[tuple[Resource, Resource | None]] = []

    def apply(self, new: Resource, what: str = "") -> None:
        old = self._records.get(type(new), new.key)
        # A seed's run depends on this uid and time, as Machines are named after their set's uid.
        uid, now = f"uid-{len(self._world.store.log)}", self._world.now()
        metadata = replace(new.metadata, uid=uid, creation_timestamp=now)
        self._write(old, stamp(old, replace(new, metadata=metadata), now), what)

    def delete(self, old: Resource) -> None:
        self._write(old, None, f"deletes {type(old).__name__} {old.metadata.name}")

    def set_metadata(self, old: Resource, field: str, key: str, value: str | None) -> None:
        """Set or remove a label or an annotation."""
        values = getattr(old.metadata, field) | {key: value}
        if value is None:
            del values[key]
        new = replace(old, metadata=replace(old.metadata, **{field: values}))
        self.apply(new, f"sets {key}={value} on {old.metadata.name}")

    def set_spec(self, old: Any, **spec: object) -> None:
        new = replace(old, spec=replace(old.spec, **spec))
        self.apply(new, f"sets {spec} on {old.metadata.name}")

    def _any(self, kind: type[Resource]) -> Any:
        found = self._records.all(kind)
        return found[self._rng.choice(sorted(found))] if found else None

    def _change(self, new: Resource, what: str) -> None:
        self._undo.append((new, self._records.get(type(new), new.key)))
        self.apply(new, what)

    def _note(self, what: str) -> None:
        self._world.note(OPERATOR, what, count="operator actions", notable=True)

    def _write(self, old: Resource | None, new: Resource | None, what: str) -> None:
        if new == old or (subject := new or old) is None:
            return
        world, kind, key = self._world, type(subject), subject.key
        admit(self._records, old, new)
        if what:
            self._note(what)
        with world.tracer.span("apply", parent=""):
            by = Provenance(writer=OPERATOR, time=world.now(), traceparent=traceparent())
        data = msgspec.json.encode(new) if new else b""
        world.store.land(kind.__name__, key, data, self._records.revision(kind, key), by)
