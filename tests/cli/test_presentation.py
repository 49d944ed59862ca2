from types import SimpleNamespace

import click
import pytest
import yaml
from rich.console import Console

from trueup.cli.client import changes
from trueup.cli.client.addresses import addresses, kind_named
from trueup.cli.client.connection import NoAnswer
from trueup.cli.client.progress import bars, line, progress
from trueup.cli.printing import print_data
from trueup_schemas.plans import ChangeRequest
from trueup_schemas.pools import MachineConfigPool


def pool(paused=False, **conditions):
    return progress(
        {
            "metadata": {"name": "worker"},
            "spec": {"paused": paused},
            "status": {
                "machineCount": 3,
                "updatedMachineCount": 1,
                "conditions": [
                    {"type": kind, "status": str(holds), "message": message}
                    for kind, (holds, message) in conditions.items()
                ],
            },
        }
    )


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (pool(Updated=(True, "all done")), "Updated, 1/3 nodes"),
        (pool(Updated=(False, "w"), Updating=(True, "w")), "Updating, 1/3 nodes; w"),
        (pool(paused=True, Updated=(False, "")), "Paused, 1/3 nodes"),
        (pool(Updated=(True, ""), Degraded=(True, "drift")), "Degraded, 1/3 nodes; drift"),
        (pool(Updated=(False, "a"), Degraded=(True, "a; b")), "Degraded, 1/3 nodes; a; b"),
        (pool(Updated=(False, "a"), Degraded=(True, "b-a")), "Degraded, 1/3 nodes; a; b-a"),
        (pool(paused=True, Updated=(True, "")), "Updated, 1/3 nodes; the pool is paused"),
        (pool(Degraded=(False, "fine")), "Waiting, 1/3 nodes"),
    ],
)
def test_a_pools_line_gives_its_state_and_what_it_waits_for(shown, expected):
    assert line(shown) == f"worker: {expected}"


@pytest.mark.parametrize(
    ("reason", "on"), [("Pending", ""), ("Rendering", ""), ("Paused", " on new")]
)
def test_nodes_are_not_said_to_be_on_a_target_that_they_were_not_counted_against(reason, on):
    updated = {"type": "Updated", "status": "False", "reason": reason}
    served = {
        "metadata": {"name": "worker"},
        "spec": {"configuration": {"name": "new"}},
        "status": {"machineCount": 3, "updatedMachineCount": 2, "conditions": [updated]},
    }
    assert line(progress(served)) == f"worker: Waiting, 2/3 nodes{on}"


def test_a_message_is_neither_markup_nor_an_escape_sequence():
    console = Console(color_system=None, width=100)
    with console.capture() as screen:
        console.print(bars([pool(Degraded=(True, "[/etc/a] [red]b :smile: \x1b[2J"))]))
    assert "[/etc/a] [red]b :smile:  [2J" in screen.get()


def test_printed_yaml_keeps_strings_as_strings_for_kubectl(capsys):
    data = {"a": "y", "b": "1e3", "c": "0o17", "d": "two\nlines\n", "e": "on"}
    print_data(data, "yaml")
    printed = capsys.readouterr().out
    assert yaml.safe_load(printed) == data
    assert printed.startswith('a: "y"\nb: "1e3"\nc: "0o17"\nd: |\n')


@pytest.mark.parametrize(
    "word", ["mcp", "MachineConfigPool", "machineconfigpools.machineconfiguration.openshift.io"]
)
def test_a_kind_goes_by_all_its_names(word):
    assert kind_named(word) is MachineConfigPool


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("machineconfigpol", "did you mean machineconfigpool"),
        ("mpc", "did you mean mcp"),
        ("pods", "there are .*configmaps"),
    ],
)
def test_a_misspelt_kind_gets_a_suggestion_and_a_foreign_one_gets_the_list(word, said):
    with pytest.raises(click.ClickException, match=said):
        kind_named(word)


@pytest.mark.parametrize("words", [("mc", ""), ("mc/",), ("mc/a", "b"), ("mc", "a/b")])
def test_a_missing_name_never_means_the_whole_kind(words):
    with pytest.raises(click.UsageError):
        addresses(words, "default")


def test_a_name_cannot_change_the_path_of_a_request():
    paths = [address.path for address in addresses(("cm", "..", "a?b"), "team")]
    assert paths == [f"/api/v1/namespaces/team/configmaps/{name}" for name in ("%2E%2E", "a%3Fb")]


def test_an_undo_that_gets_no_answer_points_to_the_history_as_it_has_no_dry_run():
    def request(*_, **__):
        raise NoAnswer("no answer")

    with pytest.raises(click.ClickException, match="run `trueup history` to see which"):
        changes.Sender(SimpleNamespace(request=request)).apply(ChangeRequest(edits=(), undo=1))


def test_a_blank_selector_without_prune_asks_for_no_pruning():
    assert changes.pruning(prune=False, selector=" ", namespace=None) is None
