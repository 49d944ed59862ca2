"""Sends one change to the server: to be planned, or to be stored whole."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace as with_fields
from typing import TypeVar

import click
import msgspec
from msgspec.structs import replace

from trueup.api.rules.admission.manifests import Manifest
from trueup.cli import offline_checks
from trueup.cli.client import batch, exports
from trueup.cli.client.addresses import Address
from trueup.cli.client.connection import ApiError, Client, NoAnswer
from trueup.core.domain.refusal import Refused
from trueup.core.domain.wording import counted
from trueup_schemas import catalog
from trueup_schemas.base import Json, Problem, Struct
from trueup_schemas.plans import (
    MAX_CHANGE_BYTES,
    ChangeRequest,
    ChangeResult,
    Edit,
    Outcome,
    Plan,
    PlanRequest,
    Proposed,
    Prune,
    StoredPart,
)

T = TypeVar("T", bound=Struct)

PART_BYTES = 256 * 1024
"""Small enough to cross a slow link within the server's time limit for one request."""
JUDGING_SECONDS = 600
"""How much longer than usual to wait for an answer, as a large change takes long to check."""


class Sender:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._manifests: dict[str, Manifest] = {}
        """The manifests that were sent, by the name that the server's messages give each."""

    def edits(self, manifests: list[Manifest], namespace: str | None) -> tuple[Edit, ...]:
        """Check manifests, and make the edits that apply them. Raises `Refused`."""
        client, edits, problems = self._client, [], list[Problem]()
        for manifest in exports.for_server(manifests, client, namespace):
            try:
                for warning in offline_checks.checked(manifest, namespace).warnings:
                    client.warn(str(warning))
                address = batch.address(manifest, namespace, client.namespace)
            except Refused as refusal:
                problems += refusal.problems
                continue
            first = self._manifests.setdefault(f"{manifest.kind}/{address.key}", manifest)
            if first is not manifest:
                problems.append(batch.repeated(manifest, first))
            edits.append(_edit(address, address.with_namespace(manifest.data)))
        if problems:
            raise Refused(problems)
        return tuple(edits)

    def plan(self, request: PlanRequest) -> Plan:
        plan = self._send("/trueup/v1/plan", request, Plan)
        self._warn(plan.warnings)
        return plan

    def apply(self, request: ChangeRequest) -> ChangeResult:
        """Send a change, and print what became of each object."""
        check = "run `trueup history`" if request.undo else "run this again with --dry-run"
        unsure = f"the change is stored whole or not at all; {check} to see which"
        try:
            result = self._send("/trueup/v1/changes", request, ChangeResult)
        except ApiError as error:
            outcome = unsure if error.code >= 500 else "nothing was stored"
            raise click.ClickException(f"{error.message}\n{outcome}") from None
        except NoAnswer as error:
            raise click.ClickException(f"{error.message}\n{unsure}") from None
        self._warn(result.warnings)
        suffix = " (dry run)" * request.dry_run
        lines = (f"{line}{suffix}\n" for line in map(_outcome, result.objects) if line)
        click.echo("".join(lines), nl=False)
        # Only a terminal gets this line, so that scripts see just one line for each object.
        if result.number and sys.stderr.isatty() and not request.undo:
            click.echo(f"stored as change {result.number}", err=True)
        return result

    def _send(self, path: str, request: Proposed, answer: type[T]) -> T:
        *ahead, last = _parts(request.edits)
        if ahead:
            request = replace(request, edits=last, parts=tuple(self._send_ahead(ahead, len(last))))
        try:
            return self._post(path, request, answer, idle_seconds=JUDGING_SECONDS)
        except ApiError as error:
            lines = (self._located(line, where=True) for line in error.message.splitlines())
            raise ApiError(error.code, "\n".join(lines)) from None

    def _send_ahead(self, parts: Sequence[tuple[Edit, ...]], more: int) -> Iterator[str]:
        total = sum(map(len, parts)) + more
        label = f"sending {counted(total, 'object')}"
        with click.progressbar(length=total, label=label, show_pos=True, file=sys.stderr) as bar:
            for part in parts:
                yield self._post("/trueup/v1/change-parts", {"edits": part}, StoredPart).digest
                bar.update(len(part))
            bar.update(more)
        click.echo("waiting for the server to check them as one change", err=True)

    def _post(self, path: str, body: object, answer: type[T], idle_seconds: float = 0) -> T:
        data, headers = msgspec.json.encode(body), {"Content-Type": "application/json"}
        found = self._client.request(
            "POST", path, body=data, headers=headers, idle_seconds=idle_seconds
        )
        return msgspec.convert(found, answer)

    def _warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self._client.warn(self._located(warning, where=False))

    def _located(self, line: str, *, where: bool) -> str:
        """Reword a line from the server as the local checks word it, so that it is shown once."""
        subject, _, rest = line.partition(": ")
        if not (manifest := self._manifests.get(subject)):
            return line
        named = f"{manifest.kind}/{subject.rpartition('/')[2]}: {rest}"
        return f"{manifest.where}: {named}" if where else named


def deletions(addresses: Iterable[Address]) -> tuple[Edit, ...]:
    distinct = dict.fromkeys(with_fields(address, version="") for address in addresses)
    return tuple(_edit(address, None) for address in distinct)


def pruning(prune: bool, selector: str | None, namespace: str | None) -> Prune | None:
    # An empty selector, as from an unset shell variable, must never come to mean everything.
    if prune != bool(selector and selector.strip()):
        raise click.ClickException("--prune and -l SELECTOR go together")
    return Prune(selector=selector, namespace=namespace or "") if prune and selector else None


def address_of(outcome: Outcome) -> Address:
    return Address(catalog.kinds()[outcome.kind], outcome.name, outcome.namespace)


def _edit(address: Address, manifest: Json | None) -> Edit:
    namespace = address.namespace if address.kind.api.namespaced else ""
    return Edit(
        kind=address.kind.__name__, name=address.name, namespace=namespace, manifest=manifest
    )


def _parts(edits: Iterable[Edit]) -> list[tuple[Edit, ...]]:
    parts: list[list[Edit]] = [[]]
    size = total = 0
    for edit in edits:
        length = len(msgspec.json.encode(edit))
        if size and size + length > PART_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(edit)
        size, total = size + length, total + length
    if total > MAX_CHANGE_BYTES:
        raise click.ClickException(f"the change is over {MAX_CHANGE_BYTES >> 20} MiB; split it up")
    return [tuple(part) for part in parts]


def _outcome(outcome: Outcome) -> str:
    if outcome.result == "absent":
        return ""
    held = f"stays until its finalizers go: {', '.join(outcome.finalizers)}"
    return f"{address_of(outcome)} {held if outcome.finalizers else outcome.result}"
