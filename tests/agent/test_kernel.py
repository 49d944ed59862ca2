"""Kernel arguments. rpm-ostree and grubby are played by scripts that keep to their manuals."""

import os
import subprocess

import pytest

from trueup.agent.control import Unsupported
from trueup.agent.files.tree import Tree
from trueup.agent.hosts import kernel
from trueup.agent.hosts.kernel import Grubby, GrubDropIn, KernelArguments, NoBootLoader, RpmOstree
from trueup.runtime.errors import Failure

RPM_OSTREE = """
[ "$2" = --editor ] || { echo "$(cat "$0.line") ostree=/ostree/boot.1/x"; exit; }
before=$(cat "$0.line")
sh -c "$OSTREE_EDITOR '$0.line'"
[ "$before" != "$(cat "$0.line")" ] || { echo The kernel arguments remained the same >&2; exit 1; }
[ ! -e "$0.dies" ] || { rm "$0.dies"; exit 1; }
"""
GRUBBY = """
[ "$1" = --info=DEFAULT ] || { printf '%s\\n' "$@" >"$0.called"; exit; }
printf 'index=0\\nkernel="/boot/vmlinuz"\\nargs="%s"\\nroot="/dev/vda"\\n' "$(cat "$0.line")"
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a script first on PATH, and gives the file that holds its command line."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def install(name, script, line):
        (tmp_path / name).write_text(f"#!/bin/sh{script}")
        (tmp_path / name).chmod(0o755)
        (tmp_path / f"{name}.line").write_text(f"{line}\n")
        return tmp_path / f"{name}.line"

    return install


async def test_arguments_keep_order_repeats_quotes_and_the_hosts_own(program, tmp_path):
    line = program("rpm-ostree", RPM_OSTREE, "quiet rw")
    arguments = KernelArguments(RpmOstree(), Tree(tmp_path))
    for added in (
        ("hugepagesz=1G", "hugepages=32", "hugepagesz=2M", "hugepages=32", "quiet", 'a="b c"'),
        ("hugepagesz=1G", "hugepages=4", "hugepagesz=2M", "hugepages=32"),
        (),
    ):
        await arguments.set(added)
        assert line.read_text().strip() == " ".join(("quiet rw", *added))


@pytest.mark.parametrize("then", [("quiet",), ()])
async def test_a_change_cut_short_is_finished_or_undone_without_doubt(program, tmp_path, then):
    line = program("rpm-ostree", RPM_OSTREE, "quiet rw")
    line.with_suffix(".dies").touch()
    arguments = KernelArguments(RpmOstree(), Tree(tmp_path))
    with pytest.raises(Failure):
        await arguments.set(("quiet",))
    await arguments.set(then)
    assert line.read_text().split() == ["quiet", "rw", *then]


async def test_grubby_is_given_every_value_of_each_name_that_changes(program, tmp_path):
    line = program("grubby", GRUBBY, "ro console=tty0")
    await KernelArguments(Grubby(), Tree(tmp_path)).set(("console=ttyS0", "nosmt"))
    assert line.with_suffix(".called").read_text().splitlines() == [
        "--update-kernel=ALL",
        "--remove-args=console nosmt",
        "--args=console=tty0 console=ttyS0 nosmt",
    ]


def test_the_grub_drop_in_adds_to_the_line_and_runs_nothing():
    (dropin,) = GrubDropIn().files(("a=1", 'b="c; d"', "e=$HOME;f")).values()
    script = f'GRUB_CMDLINE_LINUX=own\n{dropin.decode()}printf %s "$GRUB_CMDLINE_LINUX"'
    line = subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout
    assert line == r'own a=1 b="c; d" e=\$HOME\;f'
    assert GrubDropIn().files(()) == {}


@pytest.mark.parametrize(("loader", "named"), [(NoBootLoader(), "need"), (Grubby(), "quoted")])
def test_what_a_boot_loader_cannot_do_is_refused(loader, named):
    with pytest.raises(Unsupported, match=named):
        loader.files(('a="b c"',))


def test_a_running_kernel_is_checked_whatever_became_of_the_quotes():
    assert kernel.lacking('ro "a=b c" d=1\n', ('a="b c"', "d=secret")) == ["d"]
