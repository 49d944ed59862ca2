"""Copies the cluster's objects into the store, as `rules.mirroring` decides."""

from functools import partial

from trueup.cluster.following import Session
from trueup.cluster.rules import link, mirroring, sources
from trueup.cluster.rules.mirroring import Absent
from trueup.cluster.rules.objects import ClusterObject, Container, Fault
from trueup.core.domain.refusal import Refused
from trueup.core.domain.steps import Delete
from trueup.core.domain.wording import clauses
from trueup.core.runtime.cache import Reading
from trueup.core.runtime.errors import Conflict, TooLarge
from trueup.core.runtime.runtime import Runtime
from trueup_schemas.names import MIRRORED_FROM


async def mirror(session: Session, runtime: Runtime) -> None:
    """One pass. It stops at a write that cannot be made, as later ones may depend on it."""
    collections = link.mirrored(runtime.cache, session.seen, observe=session.observe)
    due = mirroring.due(runtime.cache, session.seen, collections, observe=session.observe)
    versions = [each for each in session.versions if each.collection in collections]
    session.versions.clear()
    # A set's earlier versions are stored just before its last one.
    first_set = next((n for n, each in enumerate(due) if each.collection in sources.SETS), len(due))
    faults: list[Fault] = []
    refusals: dict[str, str] = {}
    try:
        for change in (*due[:first_set], *versions, *due[first_set:]):
            if isinstance(change, Absent):
                faults += await _remove(session, runtime, change)
            elif refusal := await _store(session, runtime, change):
                refusals[change.digest] = refusal
                faults.append(Fault("Refused", f"{change} is refused: {refusal}"))
        if collections:
            await runtime.update(lambda v: [Delete(*each) for each in sources.unused(v)])
    except Conflict:
        await runtime.sync()  # Another copy came first, and its write starts the next pass.
        return
    except Fault as fault:
        faults.insert(0, fault)
    session.refusals = refusals
    session.note_faults("mirror", faults)


async def _store(session: Session, runtime: Runtime, found: ClusterObject) -> str:
    """Return why the object is refused, if it is."""
    view, now = Reading(runtime.cache), runtime.now()
    if mirroring.is_current(view, found, observe=session.observe):
        return ""
    try:
        steps = mirroring.store(view, found, session.client.server, now, observe=session.observe)
        decision = runtime.decide(view, steps)
        if mirroring.needs_proof(view, found):
            replaces = mirroring.stored_for(view, found) is not None
            live, _ = await session.client.read(found.collection, found.container, found.name)
            if not any(mirroring.proves(each, found, replaces=replaces) for each in live):
                return ""
        await runtime.commit(decision)
    except Refused as refused:
        refusal = clauses([str(problem) for problem in refused.problems])
    except TooLarge as error:
        refusal = str(error)
    else:
        return ""
    if session.refusals.get(found.digest) != refusal:
        warn = partial(mirroring.warning, found=found, reason="Refused", message=refusal, now=now)
        await runtime.update(warn)
        session.changed()
    return refusal


async def _remove(session: Session, runtime: Runtime, absent: Absent) -> list[Fault]:
    """Delete the copy of an object, once the cluster has confirmed that it is gone.

    The object is read before its CRD. In the other order, a CRD that was deleted between the two
    reads would look like the deletion of the object alone.
    """
    client, collection, stored = session.client, absent.collection, absent.stored
    if runtime.cache.get(type(stored), stored.key) != stored:
        return []
    live, _ = await client.read(collection, Container(""), collection.name_of(stored))
    container = await client.container(collection)
    view = Reading(runtime.cache)
    if live or view.get(type(stored), stored.key) != stored:
        return []
    try:
        await runtime.commit(runtime.decide(view, [mirroring.remove(view, absent, container)]))
    except Refused as refused:
        causes = (
            f"{p.path}: {p.message}" if p.path else f"it {p.message}" for p in refused.problems
        )
        message = (
            f"{collection.kind} {collection.name_of(stored)} is gone from the cluster but stays in "
            f"force, as {clauses([*causes])}; apply it there again, or remove its annotation "
            f"{MIRRORED_FROM} in trueup"
        )
        return [Fault("ObjectKept", message)]
    return []
