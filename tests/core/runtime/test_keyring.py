"""Secrets are encrypted wherever the store holds them, and only some services see their values."""

import base64
import dataclasses

import msgspec
import pytest

from builders import NOW
from rigs.services import WRITES_ANYTHING
from rigs.waiting import until
from trueup.core.domain.failure import Failure
from trueup.core.domain.steps import Put
from trueup.core.runtime import keyring, store_gc
from trueup.core.runtime.service import Service
from trueup.core.trust.fleet_keys import FleetKeys
from trueup_schemas.core import Secret
from trueup_schemas.resource import ObjectMeta

KEYS = FleetKeys()
ROTATED = KEYS.rotated(NOW)
READER = Service("reader", (Secret,), (), ())
PASSWORD = b"correct horse battery"


def secret(name="a", **data):
    return Secret(metadata=ObjectMeta(name=name, namespace="default"), data=data)


async def data_seen_by(runtime):
    await runtime.sync()
    return runtime.cache.get(Secret, "default/a").data


async def test_a_service_without_the_key_sees_only_which_values_have_changed(world):
    writer = await world.start(WRITES_ANYTHING, KEYS.keyring)
    opener = await world.start(dataclasses.replace(READER, opens_secrets=True), KEYS.keyring)
    reader = await world.start(READER, KEYS.keyring)
    await writer.update(lambda _: [Put(secret(same=PASSWORD, other=b"1", empty=b""))])
    before = await data_seen_by(reader)

    await writer.update(lambda _: [Put(secret(same=PASSWORD, other=b"2", empty=b""))])

    after = await data_seen_by(reader)
    assert await data_seen_by(opener) == {"same": PASSWORD, "other": b"2", "empty": b""}
    assert [key for key in before if before[key] != after[key]] == ["other"]
    assert after["same"] != PASSWORD and after["empty"] == b""


async def test_old_secrets_get_the_newest_key_and_look_unchanged(world):
    await world.put(secret(password=PASSWORD))
    seen = []
    for keys in (KEYS.keyring, ROTATED.keyring):
        upkeep = await world.start(store_gc.SERVICE, keys)

        async def is_current(keys=keys):
            entry = await world.store.read("Secret", "default/a")
            return keyring.generation_of(entry.data) == keys.generation

        await until(is_current)
        await world.stop(upkeep)
        seen.append(await data_seen_by(world.hand))

    assert seen[0] == seen[1] != {"password": PASSWORD}
    after_the_drop = await world.start(WRITES_ANYTHING, ROTATED.without_old().keyring)
    assert await data_seen_by(after_the_drop) == {"password": PASSWORD}


async def test_a_transaction_saves_the_secrets_that_it_replaces_encrypted(world, monkeypatch):
    writer, put, blobs = await world.start(WRITES_ANYTHING, KEYS.keyring), world.store.blobs.put, []
    await writer.update(lambda _: [Put(secret(password=PASSWORD))])
    monkeypatch.setattr(world.store.blobs, "put", lambda data: blobs.append(data) or put(data))

    await writer.update(lambda _: [Put(secret(password=b"new")), Put(secret("b"))], writer="ann")

    [saved] = blobs
    assert b"password" in saved and base64.b64encode(PASSWORD) not in saved


@pytest.mark.parametrize(
    ("keys", "name"), [(ROTATED.without_old().keyring, "default/a"), (KEYS.keyring, "default/b")]
)
def test_a_secret_opens_only_with_its_key_and_under_its_name(keys, name):
    stored = keyring.encrypted(KEYS.keyring, "default/a", msgspec.json.encode(secret(a=PASSWORD)))
    with pytest.raises(Failure, match=f"the Secret {name} cannot be decrypted"):
        keyring.decrypted(keys, name, stored)
