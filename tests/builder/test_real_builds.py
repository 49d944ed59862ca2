"""The builder with real NATS, buildah and registries."""

import json
import os
import subprocess
from pathlib import Path

import anyio
import pytest
import tomli_w
from packaging.version import Version

from builders import file, machine_config, mirror_set
from rigs.build_site import FOREVER
from rigs.images import login, os_config, processes_running, running
from rigs.programs import require
from rigs.registry import ARCHITECTURE, os_files
from rigs.waiting import until
from trueup.api.rules.admission.parsing import parse
from trueup.builder.stages import SPEC_PATH
from trueup_schemas.builds import Build, BuildState
from trueup_schemas.core import Event

pytestmark = pytest.mark.slow


async def test_the_image_holds_the_config_packages_and_the_work_of_its_own_architecture(
    site, world, registry
):
    installer = '#!/bin/sh\necho "$@" >>/installed; cat /etc/yum.repos.d/* >>/installed\n'
    installer += "ls /run/extensions/usr/share/rpm-ostree/extensions >>/installed\n"
    rpm = '#!/bin/sh\n[ "$1" = -qa ] && echo kernel-core\n'
    programs = {"usr/bin/rpm-ostree": installer, "usr/bin/rpm": rpm}
    base = registry.push("fleet/rpm", os_files() | programs)
    extensions = registry.push("fleet/extras", {"usr/share/rpm-ostree/extensions/sysstat.rpm": ""})
    config = machine_config(
        "00-base",
        {"/etc/motd": "hello"},
        os_image_url=base,
        extensions=("sysstat",),
        kernel_type="realtime",
        base_os_extensions_container_image=extensions,
    )
    texts = {"NoArch": running("false"), ARCHITECTURE.upper(): "RUN cat /etc/motd >/seen"}
    await world.put(config, os_config(texts, registry.host))
    await site.start()

    target = (await site.outcome("Succeeded")).target

    root = site.unpack(target.image)
    assert (root / "seen").read_text() == "hello"
    assert (root / SPEC_PATH[1:]).read_bytes() == await world.store.blobs.get(target.blob)
    assert (root / "etc/motd").stat().st_mode & 0o7777 == 0o1644
    installed = (root / "installed").read_text()
    for part in ("install sysstat", "--install kernel-rt-core", "baseurl=file://", "sysstat.rpm"):
        assert part in installed
    assert not list(root.glob("etc/yum.repos.d/*"))
    await site.idle()


async def test_a_base_may_have_no_etc(site, world, registry):
    files = {path: it for path, it in os_files().items() if not path.startswith("etc/")}
    base = registry.push("fleet/bare", files)
    config = machine_config("00-base", {"/etc/motd": "hello"}, os_image_url=base)
    await world.put(config, os_config("", registry.host))
    await site.start()

    root = site.unpack((await site.outcome("Succeeded")).target.image)

    assert (root / "etc/motd").read_text() == "hello"
    assert not list(root.glob("usr/share/trueup/base/etc/*"))


@pytest.mark.parametrize("linked_into_var", [False, True])
async def test_the_image_brings_what_a_node_cannot_write(site, world, registry, linked_into_var):
    own = {"etc/passwd": "root:x:0:0::/:/bin/sh\napp:x:70:70::/:/bin/sh\n"}
    links = {"opt": Path("var/opt"), "usr/local": Path("../var/usrlocal")}
    base = registry.push("fleet/os", os_files() | own | (links if linked_into_var else {}))
    odd = "/opt/it's $(touch here)/a b"
    files = [
        file("/usr/local/bin/tool", "tool") | {"mode": 0o4750, "user": {"name": "app"}},
        file("/bin/other", "other") | {"group": {"id": 71}},
        file(odd, "odd"),
        file("/var/lib/state", "state"),
    ]
    storage = {
        "directories": [{"path": "/opt/private", "mode": 0o700, "user": {"id": 72}}],
        "links": [{"path": "/usr/local/bin/alias", "target": "tool"}],
    }
    config = machine_config("00-base", files, storage=storage, os_image_url=base)
    await world.put(config, os_config("", registry.host))
    await site.start()

    root = site.unpack((await site.outcome("Succeeded")).target.image)

    def seen(path):
        found = (root / path).stat()
        return found.st_mode & 0o7777, found.st_uid, found.st_gid

    assert seen("usr/bin/other") == (0o644, 0, 71)
    assert not list(root.glob("var/*/*"))
    assert os.listdir(root / "usr/share/trueup") == ["rendered.json"]  # noqa: PTH208
    if linked_into_var:
        assert {path: (root / path).readlink() for path in links} == links
    else:
        assert seen("usr/local/bin/tool") == (0o4750, 70, 0)
        assert seen("opt/private") == (0o700, 72, 0)
        assert (root / "usr/local/bin/alias").read_text() == "tool"
        assert (root / odd[1:]).read_text() == "odd"


async def test_a_step_sees_no_credential_process_or_disk_of_the_control_plane(
    site, world, locked_registry, monkeypatch
):
    monkeypatch.setenv("TRUEUP_SOME_TOKEN", "token-in-the-environment")
    site.state.mkdir()
    (site.state / "key").write_text("key-on-disk")
    base = locked_registry.push("fleet/base", os_files())
    look = (
        f"env; cat {site.state}/key /proc/[0-9]*/cmdline /proc/self/status; "
        "echo devices: /dev/*; echo logins: $(busybox find / -xdev -name 'auth-*') ."
    )
    await world.put(
        login(locked_registry.docker_config()),
        machine_config("00-base", os_image_url=base),
        os_config(running(look), locked_registry.host),
    )
    await site.start()

    seen = await site.log((await site.outcome("Succeeded")).build)

    password = json.loads(locked_registry.docker_config())["auths"][locked_registry.host]["auth"]
    for secret in ("token-in-the-environment", "key-on-disk", password, "nats-server"):
        assert secret not in seen
    assert "\nlogins: .\n" in seen
    devices = {Path(path).name for path in seen.split("\ndevices: ")[1].split("\n")[0].split()}
    assert "null" in devices
    harmless = "null zero full random urandom tty fuse shm pts fd stdin stdout stderr"
    assert devices <= set(harmless.split())
    capabilities = int(seen.split("CapBnd:")[1].split()[0], 16)
    sys_chroot, sys_ptrace, sys_admin, mknod = (1 << bit for bit in (18, 19, 21, 27))
    assert not capabilities & (sys_chroot | sys_ptrace | sys_admin | mknod)


async def test_each_bad_containerfile_fails_with_its_own_cause(site, world, registry, base_image):
    await site.start()
    cases = [
        (running("echo the-$((6*7)); exit 3"), "BuildFailed", "exit 3: exit status 3\nthe-42"),
        (
            running("echo -n unended\nRUN echo -n Error: own; exit 4"),
            "BuildFailed",
            "exit 4: exit status 4\nError: own",
        ),
        (running(f"echo Trying to pull {'x' * 2000}; exit 5"), "BuildFailed", ": exit status 5"),
        ('FROM configs\nENV a="b', "BuildFailed", "matching double-quote"),
        (f"ARG BASE={base_image}\nFROM $BASE", "NotDerivedFromConfigs", "does not derive"),
        (running(f"echo {{}} >{SPEC_PATH}"), "WrongConfig", SPEC_PATH),
        (running(f"rm {SPEC_PATH}"), "WrongConfig", SPEC_PATH),
    ]
    for text, reason, words in cases:
        await world.put(os_config(text, registry.host))

        failed = await site.outcome("Failed", reason)

        assert words in failed.message
        assert "subprocess exited" not in failed.message
        assert not registry.has(world.get(Build, failed.build).tag)
    events = [event.message for event in world.all(Event).values()]
    assert any(message.startswith("STEP 2/2 failed; see `trueup logs") for message in events)
    assert not any("the-" in message for message in events)


async def test_only_the_log_quotes_a_containerfile_that_does_not_parse(site, world, registry):
    await site.start()
    for text, reason in (
        ("FROM configs\nRUN login\n  hush-word", "ContainerfileInvalid"),
        ("FROM hush-image", "NotDerivedFromConfigs"),
        ('ARG a="${hush-open\nFROM configs', "ContainerfileInvalid"),
    ):
        await world.put(os_config(text, registry.host))

        failed = await site.outcome("Failed", reason)

        assert "hush-" in (await site.log(failed.build)).lower()
        assert "hush-" not in failed.message.lower()
    await until(lambda: any(e.reason == "NotDerivedFromConfigs" for e in world.all(Event).values()))
    assert "hush-" not in repr(list(world.all(Event).values())).lower()


async def test_failures_outside_the_recipe_give_their_cause_and_clear_by_themselves(
    site, world, registry, locked_registry
):
    tools = f"{registry.host}/fleet/tools:1"
    await world.put(
        machine_config("00-base", os_image_url=f"{registry.host}/fleet/late:1"),
        os_config(f"FROM {tools} AS t\nFROM configs\nCOPY --from=t /a /a", locked_registry.host),
    )
    with registry.down():
        await site.start()
        assert (
            "connection refused" in (await site.outcome("Failed", "BaseImageUnavailable")).message
        )

    async def says(words):
        assert words in (await site.outcome("Failed", "BaseImageUnavailable")).message
        return True

    await until(lambda: says("manifest unknown"))
    registry.push("fleet/late:1", os_files())
    assert f"FROM {tools}" in (await site.outcome("Failed", "BuildBlocked")).message
    registry.push("fleet/tools:1", {"a": "tool"})
    assert "authentication required" in (await site.outcome("Failed", "PushFailed")).message
    await world.put(login(locked_registry.docker_config()))

    assert locked_registry.has((await site.outcome("Succeeded")).target.image)
    assert len(world.all(Build)) == 1


async def test_a_superseded_build_leaves_no_process(site, world, registry):
    await site.start()
    await world.put(os_config(running(f"sleep {FOREVER}"), registry.host))
    first = (await site.outcome("Building", "Building")).build
    await until(lambda: processes_running(f"sleep\0{FOREVER}"))

    await world.put(os_config(running("true"), registry.host))

    await site.outcome("Succeeded")
    assert world.get(Build, first).state is BuildState.INTERRUPTED
    await until(lambda: not processes_running(f"sleep\0{FOREVER}"))


async def test_an_overlong_build_leaves_no_process(site, world, registry):
    await site.start(build_seconds=4)

    await world.put(os_config(running(f"sleep {FOREVER}"), registry.host))

    assert "--build-timeout" in (await site.outcome("Failed", "TimedOut")).message
    await until(lambda: not processes_running(f"sleep\0{FOREVER}"))


@pytest.mark.parametrize(
    "text",
    [
        "RUN echo early >/early\nFROM configs AS final\nRUN cat /early >/seen",
        "ARG WORD=early\nENV WORD=$WORD\nFROM configs AS final\nRUN echo $WORD >/seen",
        "RUN echo early >/early\nFROM configs\nCOPY --from=configs /early /seen",
        "# escape=`\nRUN echo `\n  early >/seen",
        "\ufeffRUN echo early >/seen\r\n",
    ],
    ids=["run", "env", "copy", "directive", "byte-order-mark"],
)
async def test_steps_before_the_first_from_are_part_of_configs(site, world, registry, text):
    await world.put(os_config(text, registry.host))
    await site.start()

    root = site.unpack((await site.outcome("Succeeded")).target.image)

    assert (root / "seen").read_text() == "early\n"


@pytest.mark.parametrize("step", ["RUN <<EOF\necho a\nEOF", "COPY <<EOF /a\ntext\nEOF"])
async def test_a_buildah_without_here_documents_is_called_too_old(site, world, registry, step):
    version = (await anyio.run_process(["buildah", "--version"])).stdout.decode().split()[2]
    if Version(version) >= Version("1.33"):
        pytest.skip("this buildah may read here-documents")
    await world.put(os_config(f"FROM configs AS final\n{step}", registry.host))
    await site.start()

    message = (await site.outcome("Failed", "BuilderBroken")).message

    assert f"buildah version {version} is too old" in message
    assert "1.33 or later" in message


async def mirror(world, source, location, **options):
    await world.put(parse(mirror_set("offline", source, [location], **options)).resource)


@pytest.mark.parametrize("by", ["Digest", "Tag"])
async def test_the_base_and_other_images_come_from_the_pools_mirrors(site, world, registry, by):
    source, location = f"{registry.host}/upstream", f"{registry.host}/mirror"
    base = registry.push("mirror/base:1", os_files("Mirrored")).replace(location, source)
    tools = registry.push("mirror/tools:1", {"a": "tool"}).replace(location, source)
    data = registry.push("mirror/data:1", {"b": "data"}).replace(location, source)
    if by == "Tag":
        base, tools, data = (f"{source}/{name}:1" for name in ("base", "tools", "data"))
    text = f"FROM {tools} AS t\nFROM configs\nCOPY --from=t /a /a\nCOPY --from={data} /b /b"
    await mirror(world, source, location, by=by, mirrorSourcePolicy="NeverContactSource")
    await world.put(machine_config("00-base", os_image_url=base), os_config(text, registry.host))
    await site.start()

    root = site.unpack((await site.outcome("Succeeded")).target.image)

    assert "Mirrored" in (root / "usr/lib/os-release").read_text()
    assert ((root / "a").read_text(), (root / "b").read_text()) == ("tool", "data")


async def test_a_tag_resolves_once_its_mirror_is_added(site, world, registry):
    source, location = f"{registry.host}/upstream", f"{registry.host}/mirror"
    image = registry.push("mirror/late:1", os_files()).replace(location, source)
    await world.put(machine_config("00-base", os_image_url=f"{source}/late:1"))
    await site.start()
    await site.outcome("Failed", "BaseImageUnavailable")

    await mirror(world, source, location, by="Tag")

    assert (await site.outcome("Succeeded")).target.image == image


async def test_a_registry_that_the_pool_never_contacts_still_takes_the_push(site, world, registry):
    blocked, location = f"{registry.host}/fleet/os", f"{registry.host}/mirror/os"
    await mirror(world, blocked, location, mirrorSourcePolicy="NeverContactSource")
    await world.put(os_config(host=registry.host))
    await site.start()

    assert registry.has((await site.outcome("Succeeded")).target.image)


async def test_the_builders_own_mirrors_count_beside_those_in_the_pools_drop_ins(
    site, world, registry, tmp_path, monkeypatch
):
    def entry(source):
        to = {"location": f"{registry.host}/mirror", "insecure": True}
        return tomli_w.dumps(
            {"registry": [{"location": f"{registry.host}/{source}", "mirror": [to]}]}
        )

    (tmp_path / "own.conf").write_text(entry("own"))
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(tmp_path / "own.conf"))
    base = registry.push("mirror/base:2", os_files()).replace("/mirror/", "/own/")
    registry.push("mirror/tools:2", {"a": "tool"})
    files = {"/etc/containers/registries.conf.d/50-a.conf": entry("pools")}
    await mirror(world, f"{registry.host}/unused", f"{registry.host}/elsewhere")
    await world.put(
        machine_config("00-base", files, os_image_url=base),
        os_config(f"COPY --from={registry.host}/pools/tools:2 /a /a", registry.host),
    )
    await site.start()

    root = site.unpack((await site.outcome("Succeeded")).target.image)

    assert (root / "a").read_text() == "tool"


@pytest.mark.parametrize("text", ["not TOML", "[[registry]]\nmirror = ['a']"])
async def test_a_pools_broken_registry_settings_are_not_blamed_on_the_builder(
    site, world, registry, text
):
    path = "/etc/containers/registries.conf.d/50-a.conf"
    await world.put(machine_config("50-a", {path: text}), os_config(host=registry.host))
    await site.start()

    message = (await site.outcome("Failed", "BaseImageUnavailable")).message

    assert "registries.conf.d/50-a.conf" in message


@pytest.mark.parametrize(
    ("base", "words"), [("", "needs buildah"), (":stable", "cannot run skopeo")]
)
async def test_a_builder_without_its_programs_says_so(
    site, world, registry, tmp_path, monkeypatch, base, words
):
    for name in ("setpriv", "unshare", "sh", "mount", "mkdir", "ln", "env", "rm"):
        (tmp_path / name).symlink_to(require(name))
    monkeypatch.setenv("PATH", str(tmp_path))
    if base:
        await world.put(machine_config("00-base", os_image_url=f"{registry.host}/fleet/base{base}"))
    await world.put(os_config(host=registry.host))

    await site.start()

    assert words in (await site.outcome("Failed", "BuilderBroken")).message


async def test_a_buildah_that_can_run_no_step_is_blamed_and_the_build_goes_on_once_it_can(
    site, world, registry, tmp_path, monkeypatch
):
    settings = tmp_path / "containers.conf"
    settings.write_text('[containers]\ndefault_ulimits = ["nonsense=1:1"]')
    monkeypatch.setenv("CONTAINERS_CONF", str(settings))
    await world.put(os_config(running("true"), registry.host))
    await site.start()
    assert "trial build" in (await site.outcome("Failed", "BuilderBroken")).message

    settings.write_text("")

    await site.outcome("Succeeded")
    assert len(world.all(Build)) == 1


async def test_a_full_disk_is_blamed_on_the_builder(site, world, registry):
    folder = site.state / "builder"
    folder.mkdir(parents=True)
    await anyio.run_process(["mount", "-t", "tmpfs", "-o", "size=1m", "small", folder])
    site.stack.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
    await world.put(os_config(host=registry.host))

    await site.start()

    assert "is full" in (await site.outcome("Failed", "BuilderBroken")).message
