"""What real buildah reuses from one build to the next, what it mounts, and two architectures."""

import anyio
import pytest
from msgspec.structs import replace

from builders import machine_config, node, pool, report
from rigs.build_site import FOREVER
from rigs.images import login, os_config, processes_running
from rigs.registry import ARCHITECTURE, os_files
from rigs.waiting import until
from trueup.agent.images import source
from trueup.core.containers.skopeo import Skopeo
from trueup_schemas import names
from trueup_schemas.builds import ImageResult
from trueup_schemas.core import ConfigMap, Secret
from trueup_schemas.os_images import MachineOSConfig
from trueup_schemas.resource import ObjectMeta

pytestmark = pytest.mark.slow

RANDOM = "RUN cat /proc/sys/kernel/random/uuid >/random"
OTHER = "arm64" if ARCHITECTURE == "amd64" else "amd64"


def steps(*lines):
    return "\n".join(["FROM configs AS final", *lines])


async def built(site, config):
    """The root of the image that this MachineOSConfig gives."""
    await site.world.put(config)
    await until(
        lambda: names.REBUILD not in site.world.get(MachineOSConfig, "worker").metadata.annotations
    )
    return site.unpack((await site.outcome("Succeeded")).target.image)


async def test_unchanged_steps_run_once_until_a_rebuild_and_the_base_is_pulled_once(
    site, world, registry
):
    base = registry.push("cached/base", os_files("Cached") | {"etc/folder/old": ""})
    replacing = "RUN rm -r /etc/folder && mkdir /etc/folder"

    def ending_in(command, **options):
        return os_config(steps(RANDOM, replacing, f"RUN {command}"), registry.host, **options)

    async def random_after(word, **options):
        await world.put(ending_in(f"echo {word} /etc/folder/* >/last", **options))
        await until(lambda: not world.get(MachineOSConfig, "worker").metadata.annotations)
        result = await site.outcome("Succeeded")
        before = registry.pulls(base)
        root = site.unpack(result.target.image)
        own_pulls.append(registry.pulls(base) - before)
        assert (root / "last").read_text() == f"{word} /etc/folder/*\n"
        return (root / "random").read_text()

    own_pulls = []
    await world.put(machine_config("00-base", os_image_url=base))
    await site.start()
    first = await random_after("one")
    await world.put(ending_in(f"sleep {FOREVER}"))
    await until(lambda: processes_running(f"sleep\0{FOREVER}"))
    assert await random_after("two") == first

    again = await random_after("three", annotations={names.REBUILD: ""})
    assert again != first
    assert await random_after("four") == again
    assert registry.pulls(base) - sum(own_pulls) == 1


async def test_a_kept_image_is_of_no_use_once_its_tag_moves_or_its_login_goes(
    site, world, registry, locked_registry
):
    def config(word):
        text = steps(f"COPY --from={locked_registry.host}/tools:1 /tool /", f"RUN echo {word}")
        return os_config(text, registry.host)

    await world.put(login(locked_registry.docker_config()))
    await site.start()
    for version in ("old", "new"):
        locked_registry.push("tools:1", {"tool": version})
        assert (await built(site, config(version)) / "tool").read_text() == version
    await world.put(login(), config("locked out"))
    assert "COPY --from" in (await site.outcome("Failed", "BuildBlocked")).message

    base = locked_registry.push("private/base", os_files())
    await world.put(
        login(locked_registry.docker_config()), machine_config("00-base", os_image_url=base)
    )
    await built(site, os_config("", registry.host))
    await world.put(login(), os_config(steps("RUN echo"), registry.host))
    assert (
        "authentication required" in (await site.outcome("Failed", "BaseImageUnavailable")).message
    )


async def test_pools_share_no_layers_and_the_cache_keeps_to_its_size(site, world, registry):
    async def kept():
        await site.idle()
        return sorted(site.state.glob("builder/*/cache/*/*"))

    await site.start(cache_bytes=3 * len(os_files()["usr/bin/busybox"]) // 2)
    await world.put(os_config(steps(RANDOM), registry.host))
    own = await site.outcome("Succeeded")
    [first] = await kept()

    await world.put(pool("infra"), os_config(steps(RANDOM), registry.host, pool="infra"))
    other = await world.wait(ImageResult, "infra", lambda result: result.state == "Succeeded")
    texts = {(site.unpack(it.target.image) / "random").read_text() for it in (own, other)}
    [second] = await kept()
    assert (len(texts), first == second) == (2, False)


async def test_steps_see_the_mounted_secrets_and_the_image_and_cache_do_not(site, world, registry):
    def named(name):
        return ObjectMeta(name=name, namespace=names.MCO_NAMESPACE)

    def config(word):
        text = steps(
            "RUN grep -q own /etc/pki/entitlement/key.pem && grep -q hush /etc/pki/rpm-gpg/key",
            "RUN echo >/etc/yum.repos.d/added.repo",
            f"RUN echo {word} /etc/yum.repos.d/* >/seen",
        )
        return os_config(text, registry.host)

    await world.put(
        Secret(metadata=named("etc-pki-entitlement"), data={"key.pem": b"hush-all"}),
        Secret(metadata=named("etc-pki-entitlement-worker"), data={"key.pem": b"hush-own-1234"}),
        Secret(metadata=named("etc-pki-rpm-gpg"), data={"key": b"hush-1234"}),
        ConfigMap(metadata=named("etc-yum-repos-d"), data={"a.repo": "hush-1234"}),
    )
    await site.start()
    for word in ("one", "two"):
        root = await built(site, config(word))
        listed = f"{word} /etc/yum.repos.d/a.repo /etc/yum.repos.d/added.repo\n"
        assert (root / "seen").read_text() == listed
        assert not [*root.glob("etc/yum.repos.d/*"), *root.glob("etc/pki/*/*")]
    await site.idle()
    search = ["grep", "-rlE", "hush-(own-)?1234", site.state]
    assert (await anyio.run_process(search, check=False)).returncode == 1
    assert "-1234" not in await site.log((await site.outcome("Succeeded")).build)


async def test_a_pool_of_two_architectures_gets_a_list_with_an_image_for_each(
    site, world, registry
):
    def seen_on(architecture, image):
        return (site.unpack(image, architecture) / "seen").read_text().split()

    def base_of(foreign_files):
        both = {ARCHITECTURE: os_files(), OTHER: foreign_files}
        both = {name: files | {"base": f"{name}\n"} for name, files in both.items()}
        return machine_config("00-base", os_image_url=registry.push_list("both/base", both))

    for name in (ARCHITECTURE, OTHER):
        facts = replace(report(name).facts, architecture=name)
        await world.put(node(name), report(name, facts=facts))
    texts = {"NoArch": "RUN cat /base >/seen", OTHER.upper(): "RUN (cat /base; echo own) >/seen"}
    single = registry.push("both/single", os_files() | {"base": ""})
    await world.put(machine_config("00-base", os_image_url=single), os_config(texts, registry.host))
    await site.start()
    assert f"has {OTHER} nodes" in (await site.outcome("Failed", "ArchitectureMissing")).message

    await world.put(base_of(os_files() | {"usr/bin/busybox": b"a program for no processor"}))
    assert "qemu-user-static" in (await site.outcome("Failed", "BuildFailed")).message

    # The other architecture's programs are really this machine's, so that no emulator is needed.
    await world.put(base_of(os_files()))
    result = await site.outcome("Succeeded")
    assert seen_on(ARCHITECTURE, result.target.image) == [ARCHITECTURE]
    assert seen_on(OTHER, result.target.image) == [OTHER, "own"]

    # This is how an ostree host gets its image.
    skopeo, image = Skopeo(site.state / "logins", (registry.host,)), result.target.image
    place = f"containers-storage:[vfs@{site.state}/node+{site.state}/run]{image}"
    await skopeo.pull(image, (), place)
    assert await skopeo.holds(place)
    source.check(result.target, await skopeo.inspect_local(place))
