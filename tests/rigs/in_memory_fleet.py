"""Runs the render and rollout rules in memory, with no store. The test reports for each node."""

import uuid
from datetime import timedelta

import pytest
from msgspec.structs import replace

from builders import NOW, machine_config, node, pool, report, with_metadata
from trueup.core.domain import digests
from trueup.core.domain.conditions import find
from trueup.core.domain.steps import Delete, Put, PutBlob, Wake
from trueup.core.domain.view import Draft
from trueup.core.objects import deletion
from trueup.core.objects.stamping import stamp
from trueup.render.rules.reconcile import prune, render_pool
from trueup.rollout.rules import gates
from trueup.rollout.rules.reconcile import roll_out
from trueup.rollout.rules.status import served_status
from trueup_schemas.assignments import Assignment, Failure, FailureReason, Phase, Presence, Report
from trueup_schemas.gates import GateAnswer
from trueup_schemas.nodes import Node
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.resource import Resource


class InMemoryFleet(Draft):
    def __init__(self):
        super().__init__()
        self.now = NOW
        self.alarms = []
        self.blobs = {}
        self._indexes = {}

    def index(self, kind):
        """It keeps its indexes, as a service's cache does."""
        return self._indexes.setdefault(kind, kind())

    def put(self, record):
        super().put(record)
        self._note(type(record), record.key)

    def delete(self, kind, key):
        super().delete(kind, key)
        self._note(kind, key)

    def _note(self, kind, key):
        for index in self._indexes.values():
            index.note(kind, key)

    def apply(self, *records, settle=True):
        for record in records:
            if isinstance(record, Resource):
                # The clock stands still here, so it cannot tell a recreated object from the last.
                record = replace(record, metadata=replace(record.metadata, uid=str(uuid.uuid4())))
            self.play([Put(record)])
        if settle:
            self.settle()

    def remove(self, kind, key):
        self.delete(kind, key)
        self.settle()

    def play(self, steps):
        """Carry out steps, and say whether any changed something."""
        changed = False
        for step in list(steps):
            match step:
                case Put(record):
                    old = self.get(type(record), record.key)
                    new = deletion.after_put(stamp(old, record, self.now), self.now)
                    changed |= self._store(old, new)
                case Delete(kind, key, _, propagation):
                    old = self.get(kind, key)
                    changed |= self._store(old, deletion.after_delete(old, propagation, self.now))
                case PutBlob(data):
                    self.blobs[digests.of_bytes(data)] = data
                case Wake(at):
                    self.alarms.append(at)
        return changed

    def _store(self, old, new):
        if new:
            self.put(new)
        elif old:
            self.delete(type(old), old.key)
        return new != old

    def settle(self):
        for _ in range(10):
            self.alarms = []
            pools = list(self.all(MachineConfigPool))
            rules = [*((render_pool, name) for name in pools), (roll_out, ""), (prune, "")]
            if not sum(self.play(rule(self, key, self.now)) for rule, key in rules):
                return
        raise AssertionError("the rules never stop writing")

    def wait(self, **time):
        self.now += timedelta(**time)
        self.settle()

    def fleet(self, size, name="worker", **spec):
        """A pool of nodes named NAME-0 and so on, all updated."""
        self.apply(pool(name, **spec))
        self.join(*(node(f"{name}-{index}", name) for index in range(size)))

    def join(self, *nodes):
        for new in nodes:
            self.apply(new, Presence(name=new.key, online=True, since=self.now), report(new.key))
            self.says(new.key, current=self.get(Assignment, new.key).target)

    def change(self, text="new", role="worker"):
        self.apply(machine_config(f"50-{role}", {"/etc/motd": text}, role=role))

    def says(self, name, phase=Phase.IDLE, **fields):
        """The node answers its newest assignment."""
        fields = {"serial": self.get(Assignment, name).serial, "phase": phase} | fields
        self.apply(replace(self.get(Report, name), since=self.now, **fields))

    def finishes(self, *names):
        for name in names:
            target = self.get(Assignment, name).target
            report = self.get(Report, name)
            previous = report.previous if report.current == target else report.current
            at_rest = {"failure": None, "drift": (), "forced": False, "pending": None}
            self.says(name, current=target, previous=previous, **at_rest)

    def fails(self, name, reason=FailureReason.ROLLED_BACK, phase=Phase.IDLE):
        target = self.get(Assignment, name).target
        self.says(name, phase, failure=Failure(reason=reason, message="it broke", target=target))

    def label(self, name, **labels):
        old = self.get(Node, name)
        self.apply(with_metadata(old, labels=old.metadata.labels | labels))

    def gates_say(self, refusal=""):
        """Answer each open question, and return the nodes that were asked about."""
        asked = gates.inquiries(self)
        for name, inquiry in asked.items():
            answer = GateAnswer(name=name, question=inquiry.digest, asked=self.now, refusal=refusal)
            self.apply(answer, settle=False)
        self.settle()
        return [name for inquiry in asked.values() for name in inquiry.question.nodes]

    def online(self, name, online):
        self.apply(Presence(name=name, online=online, since=self.now))

    @property
    def granted(self):
        return sorted(
            name for name, assignment in self.all(Assignment).items() if assignment.granted
        )

    def waves(self):
        """Let every granted node succeed until none is left, and return who went together."""
        waves = []
        while wave := self.granted:
            waves.append(wave)
            self.finishes(*wave)
            assert len(waves) < 100
        return waves

    def status(self, name="worker"):
        return served_status(self, self.get(MachineConfigPool, name))

    def condition(self, kind, name="worker"):
        return find(self.status(name).conditions, kind)

    def holding(self, name="worker"):
        conditions = self.status(name).conditions
        return {condition.type for condition in conditions if condition.status == "True"}


@pytest.fixture
def table():
    return InMemoryFleet()
