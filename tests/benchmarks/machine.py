"""What the kernel says of this machine and its processes."""

import os
import platform
import re
import statistics
import subprocess
import time
from pathlib import Path

from rigs.programs import require


def cpu_seconds(pid):
    """User and system time, of all its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def mebibytes(status, field="VmRSS"):
    """From the text of /proc/PID/status or /proc/meminfo. VmHWM is the peak of VmRSS."""
    return int(re.search(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)[1]) / 1024


def resident(pids, field="VmRSS"):
    return sum(mebibytes(Path(f"/proc/{pid}/status").read_text(), field) for pid in pids)


def describe(folder):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = mebibytes(Path("/proc/meminfo").read_text(), "MemTotal") / 1024
    versions = (
        f"Python {platform.python_version()}",
        f"nats-server {_version('nats-server-newest')}",
        f"kube-apiserver {_version('kube-apiserver')}",
        f"etcd {_version('etcd')}",
    )
    return (
        f"{len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}) "
        f"with {memory:.0f} GiB, where an fsync takes {_fsync_ms(folder):.2f} ms; "
        f"{', '.join(versions)}."
    )


def _version(program):
    said = subprocess.run([require(program), "--version"], capture_output=True, text=True).stdout
    return re.search(r"\d+\.\d+\.\d+", said)[0]


def _fsync_ms(folder):
    samples = []
    with (folder / "fsync").open("wb", buffering=0) as file:
        for _ in range(100):
            file.write(b"x" * 2048)
            began = time.perf_counter()
            os.fsync(file.fileno())
            samples.append(1000 * (time.perf_counter() - began))
    return statistics.median(samples)
