import os
import subprocess
import sys

from rigs.programs import require

ERASE = "import pathlib, sys, trueup.agent.files.erasing as e; e.erase(pathlib.Path(sys.argv[1]))"


def test_read_only_directories_go_without_root_and_links_are_not_followed(tmp_path):
    node, outside = tmp_path / "node", tmp_path / "outside"
    (node / "usr/bin").mkdir(parents=True)
    (node / "usr/bin/sh").touch()
    outside.mkdir(mode=0o500)
    (node / "usr/link").symlink_to(outside)
    for name, mode in (("usr/bin", 0o555), ("usr", 0), (".", 0o555)):
        (node / name).chmod(mode)
    powerless = "--bounding-set=-dac_override,-dac_read_search"
    as_a_user = [require("setpriv"), "--inh-caps=-all", powerless] if os.geteuid() == 0 else []

    subprocess.run([*as_a_user, sys.executable, "-c", ERASE, node], check=True)

    assert list(tmp_path.iterdir()) == [outside]
    assert outside.stat().st_mode & 0o777 == 0o500
