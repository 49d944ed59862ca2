"""Builds the agent, with its own Python and libraries, as one archive. `make agent` runs this.

The build is a folder and not a single file, which would unpack itself at every start and need a
temporary folder from which programs may run. It is for this machine's architecture.
"""

import hashlib
import re
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

import click
import msgspec

from trueup.agent.images.source import ARCHITECTURE
from trueup.core.trust import files
from trueup_schemas.agent_builds import BUILD_FILE, PROGRAM, BuildInfo

CHECKOUT = Path(__file__).resolve().parents[2]
SOURCES = ("services/trueup", "schemas/trueup_schemas", "deploy/agent")
NODE_COMMANDS = ("agent", "join")
PYINSTALLER_OPTIONS = (
    *(f"--hidden-import=trueup.cli.commands.{name}" for name in NODE_COMMANDS),
    "--collect-all=trueup.agent",
    "--collect-submodules=trueup_schemas",
    "--copy-metadata=trueup",
    "--hidden-import=_cffi_backend",  # PyNaCl imports it from C.
    # OpenTelemetry finds its parts through their packages' entry points.
    "--copy-metadata=opentelemetry-api",
    "--copy-metadata=opentelemetry-sdk",
    "--copy-metadata=opentelemetry-exporter-otlp-proto-http",
    # The agent's libraries can use these if they are installed, and the agent does not need them.
    *(
        f"--exclude-module={name}"
        for name in (
            *("aiohttp", "cryptography", "httpx2", "pytest", "_pytest", "rich", "setuptools"),
            *("trio", "uvloop", "yaml", "pydoc", "readline", "sqlite3", "tkinter", "xml"),
            *("attr", "attrs", "h2"),
        )
    ),
    # This brings in libstdc++, which needs a newer glibc than the rest. Protobuf works without it.
    "--exclude-module=google._upb",
    "--strip",
    "--noupx",
)


def source_version() -> str:
    """The release and a digest of the sources, so that builds that differ get different names."""
    hashed = hashlib.sha256((CHECKOUT / "constraints.txt").read_bytes())
    for path in sorted(path for folder in SOURCES for path in (CHECKOUT / folder).rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            hashed.update(bytes(path.relative_to(CHECKOUT)) + path.read_bytes())
    return f"{metadata.version('trueup')}-{hashed.hexdigest()[:8]}"


def freeze(work: Path) -> Path:
    places = (f"--{option}={work / option}" for option in ("distpath", "workpath", "specpath"))
    entry = Path(__file__).with_name("entry.py")
    words = ("-m", "PyInstaller", f"--name={PROGRAM}", *places, *PYINSTALLER_OPTIONS, entry)
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=False)
    if done.returncode:
        raise click.ClickException(f"PyInstaller could not build the agent:\n{done.stderr[-2000:]}")
    return work / "distpath" / PROGRAM


def oldest_glibc(build: Path) -> str:
    """The newest version of a glibc symbol that any of the build's libraries needs."""
    binaries = [build / PROGRAM, *build.rglob("*.so*")]
    headers = subprocess.check_output(["objdump", "--private-headers", *binaries], text=True)
    needed = max((int(a), int(b)) for a, b in re.findall(r"GLIBC_(\d+)\.(\d+)", headers))
    return ".".join(map(str, needed))


def pack(build: Path, archive: Path) -> None:
    def for_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "root", "root"
        member.mode = 0o755 if member.mode & 0o100 else 0o644
        # A host whose clock is not set yet would warn of each file from the future.
        member.mtime = 0
        return member

    archive.parent.mkdir(parents=True, exist_ok=True)
    with (
        files.replacing(archive) as file,
        tarfile.open(fileobj=file, mode="w:gz", compresslevel=6) as members,
    ):
        for path in sorted(build.iterdir()):
            members.add(path, path.name, filter=for_root)
    archive.chmod(0o644)


@click.command()
@click.option("--output", type=click.Path(file_okay=False, path_type=Path), default="dist")
@click.option("--version", help="The default is the release and a digest of the sources.")
def main(output: Path, version: str | None) -> None:
    """Build the agent, and print the path of its archive."""
    facts = {"version": version or source_version(), "architecture": ARCHITECTURE, "glibc": "0.0"}
    try:
        info = msgspec.convert(facts, BuildInfo)
    except msgspec.ValidationError:
        advice = "must start with a digit, and have only a-z, 0-9, dots and dashes"
        raise click.BadParameter(advice, param_hint="--version") from None
    archive = output / f"trueup-agent-{info.build_name}.tar.gz"
    if archive.exists() and not version:
        click.echo("these sources are built already; to build again, remove the archive", err=True)
    else:
        with tempfile.TemporaryDirectory() as work:
            build = freeze(Path(work))
            info = msgspec.structs.replace(info, glibc=oldest_glibc(build))
            (build / BUILD_FILE).write_bytes(msgspec.json.encode(info))
            pack(build, archive)
        click.echo(f"this build needs glibc {info.glibc} or later", err=True)
    click.echo(archive)


if __name__ == "__main__":
    main()
