import subprocess
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from cryptography import x509

from rigs.programs import require
from trueup.agent import unit
from trueup.cli.commands import dev, init
from trueup.core.domain.failure import Failure
from trueup.core.protocol.credentials import Invitation
from trueup.core.trust import nats_server
from trueup.core.trust.keys import Key
from trueup.core.trust.state import StateFolder
from trueup_schemas.enrolment import JoinTokenSpec


def run(command, *words):
    # A command keeps the help option that it is first given, and later tests look for -h.
    return CliRunner().invoke(command, list(map(str, words)), help_option_names=["-h", "--help"])


@pytest.fixture
def state(tmp_path):
    assert run(init.command, "--state", tmp_path / "s", "--host", "a.example").exit_code == 0
    return StateFolder.open(tmp_path / "s")


def hosts(state):
    certificate = x509.load_pem_x509_certificate(state.certificate.read_bytes())
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return {str(name.value) for name in names}


def test_only_the_owner_can_read_any_secret(state):
    shared = [path for path in state.path.rglob("*") if path.stat().st_mode & 0o077]
    assert [path for path in shared if path.is_file()] == [state.authority]
    assert state.path.stat().st_mode & 0o077 == 0


def test_nats_is_given_no_key_that_can_sign(state):
    given = b"".join(path.read_bytes() for path in state.nats.iterdir())
    assert (state.trust / "ca.key").read_bytes() not in given
    keys = state.keys
    for key in (keys.operator, keys.system, keys.store, keys.nodes):
        assert key.seed.encode() not in given


def test_init_again_keeps_the_keys_and_takes_new_addresses(state):
    before = (state.authority_pem, state.keys, state.users.find("admin"))
    assert run(init.command, "--state", state.path).exit_code == 0
    assert StateFolder.open(state.path).site == state.site
    run(init.command, "--state", state.path, "--host", "fd00::1", "--host", "b.example")
    moved = StateFolder.open(state.path)
    assert (moved.authority_pem, moved.keys, moved.users.find("admin")) == before
    assert hosts(moved) >= {"fd00::1", "b.example"}
    assert "https://[fd00::1]:7443" in moved.kubeconfig.read_text()


def test_a_new_host_name_does_not_shrink_a_nats_cluster_to_one_server(state):
    servers = tuple(f"tls://{name}.example:4222" for name in "abc")
    run(init.command, "--state", state.path, *(f"--nats={url}" for url in servers))
    run(init.command, "--state", state.path, "--host", "new.example", "--host", "a.example")
    site = StateFolder.open(state.path).site
    assert (site.api, site.nats) == ("https://new.example:7443", servers)


@pytest.mark.parametrize(
    "words",
    [
        (),
        ("--host", "https://a"),
        ("--host", "a:7443"),
        ("--host", "a", "--api", "http://a"),
        ("--host", "a", "--nats", "tls://a:port"),
    ],
)
def test_init_refuses_a_bad_address_and_makes_nothing(tmp_path, words):
    assert run(init.command, "--state", tmp_path / "s", *words).exit_code == 2
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize("server", ["nats-server", "nats-server-newest"])
def test_the_nats_config_suits_the_server(state, monkeypatch, server):
    monkeypatch.setenv(nats_server.VARIABLE, require(server))
    run(init.command, "--state", state.path)
    subprocess.run([require(server), "-t", "-c", "nats.conf"], cwd=state.nats, check=True)
    syncs = nats_server.require().version >= (2, 10)
    assert ("\n  sync_interval: always" in (state.nats / "nats.conf").read_text()) == syncs


def test_dev_leaves_a_production_directory_alone(state):
    before = state.site_file.read_text()
    result = run(dev.command, "--state", state.path, "--port", "0")
    assert "give dev another --state" in str(result.exception)
    assert state.site_file.read_text() == before


@pytest.mark.parametrize("nodes", ["worker", "worker=-1", "../x=1", "a=1,a=2", "a=999999"])
def test_dev_refuses_a_bad_list_of_nodes(tmp_path, nodes):
    result = run(dev.command, "--state", tmp_path / "s", "--port", "0", "--nodes", nodes)
    assert result.exit_code == 2 and "ROLE=COUNT" in result.stderr


def test_a_join_token_survives_wrapping_but_not_truncation(state):
    key, expires = Key.new(), datetime(2030, 1, 1, tzinfo=UTC)
    entrance = state.entrance(JoinTokenSpec(public_key=key.public, expires=expires))
    invitation = Invitation(entrance=entrance, seed=key.seed, expires=expires)
    word = invitation.encode()
    assert Invitation.decode(f" {word[:80]}\r\n{word[80:]}\n") == invitation
    assert key.seed not in repr(invitation)
    for length in range(len(word)):
        with pytest.raises(Failure, match="not a whole join token"):
            Invitation.decode(word[:length])


def test_the_agents_unit_quotes_its_paths(tmp_path):
    assert f'--state "{tmp_path}/100%% a"\n' in unit.text(tmp_path / "100% a")
