"""The copy of a host's repository settings with which the agent stages packages."""

import stat

from rigs.programs import require_root
from trueup.agent.files.entries import Directory
from trueup.agent.files.layout import Cause, Layout
from trueup.agent.files.tree import Tree
from trueup.agent.packages import commands
from trueup.agent.packages.workspace import Workspace

SETTINGS = """\
baseurl=https://example.com/etc/key
gpgkey=file:///etc/key
sslcacert=/etc/key.crt
sslclientkey=/etc/private/key
"""


def test_it_names_the_files_that_a_config_brings_and_keeps_them_private(tmp_path):
    require_root()
    (tmp_path / "root").mkdir()
    tree, workspace = Tree(tmp_path / "root"), Workspace(tmp_path / "cache", ".rpm")
    tree.put("/etc/repos/site.repo", SETTINGS.encode())
    tree.write("/etc/private", Directory(mode=0o700, uid=0, gid=0))
    layout = Layout(tree)
    for path in ("/etc/key", "/etc/private/key", "/etc/other"):
        layout.claim(path, layout.file(b"hush", 0o644, 0, 0), Cause(kind="files", name=path))

    workspace.copy_settings(layout, ["/etc/repos"])

    etc = workspace.settings / "etc"
    assert (etc / "repos/site.repo").read_text().split() == [
        "baseurl=https://example.com/etc/key",
        f"gpgkey=file://{etc}/key",
        "sslcacert=/etc/key.crt",
        f"sslclientkey={etc}/private/key",
    ]
    modes = [stat.S_IMODE((etc / name).stat().st_mode) for name in ("key", "private/key")]
    assert (modes, (etc / "other").exists()) == ([0o644, 0o600], False)


def test_no_part_of_a_url_that_may_hold_a_token_is_quoted():
    said = "Failed to fetch https://me@work:hush@repo.test:8443/hush/InRelease?hush  401"
    assert commands.quoted(said) == "Failed to fetch https://repo.test:8443 401"
