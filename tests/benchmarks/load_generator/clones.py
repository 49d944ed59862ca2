"""Fills a store with nodes that are on their pool's config, by copying one real node's records."""

import msgspec

from trueup.core.runtime.bus import connect
from trueup.core.trust.keys import Key, uid_of
from trueup_schemas.assignments import Report

STREAM = "TRUEUP_STATE"
NODES_AT_ONCE = 1000


async def write(state, original, names):
    """Copy the node that has the credential `original`. Give its report, and the copies' keys."""
    own = _marks(original.name, original.key)
    async with connect(state.bus("store"), "load generator") as client:
        streams, records, seeds = client.jetstream(timeout=60), [], {}
        for key in own[:2]:
            info = await streams.stream_info(STREAM, f"state.*.{key}")
            records += [await streams.get_last_msg(STREAM, it) for it in info.state.subjects]
        for name in names:
            key = Key.new()
            seeds[name], marks = (key.seed, key.public), _marks(name, key)
            for record in records:
                subject = _swapped(record.subject, own, marks)
                data = _swapped(record.data.decode(), own, marks).encode()
                # Of NATS's own headers, one would refuse the write as a lost compare-and-set.
                headers = {k: v for k, v in record.headers.items() if not k.startswith("Nats-")}
                if record is records[-1] and name == names[-1]:
                    await streams.publish(subject, data, headers=headers)
                else:
                    await client.publish(subject, data, headers=headers)
        stored = (await streams.stream_info(STREAM)).state.messages - info.state.messages
    assert stored >= len(names) * len(records), f"the store took only {stored:,} records"
    [report] = (record.data for record in records if record.subject.startswith("state.Report."))
    return msgspec.json.decode(report, type=Report), seeds


def _marks(name, key):
    """All that tells one node's records from another's."""
    return name, uid_of(key.public), key.public


def _swapped(text, old, new):
    for before, after in zip(old, new, strict=True):
        text = text.replace(before, after)
    return text
