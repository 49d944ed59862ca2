"""A passphrase opens its backup, however the file that holds it was saved."""

import click
import pytest
from click.testing import CliRunner

from trueup.cli import options

WORDS = "s\u00e9same  ouvre-toi"


@click.command()
@options.passphrase("")
def show(passphrase):
    click.echo(passphrase, nl=False)


def read(data):
    return CliRunner().invoke(show, ["--passphrase-file", "-"], input=data)


@pytest.mark.parametrize(
    "data",
    [
        WORDS.encode(),
        f" {WORDS} \n".encode(),
        f"{WORDS}\ra note\r".encode(),
        f"{WORDS}\r\n".encode("utf-8-sig"),
        f"{WORDS}\r\n".encode("utf-16"),
        WORDS.replace("\u00e9", "e\u0301").encode(),
    ],
)
def test_the_same_words_are_the_same_passphrase(data):
    assert read(data).stdout_bytes == WORDS.encode()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "first line is empty"),
        (" \r\nsecond".encode("utf-8-sig"), "first line is empty"),
        (WORDS.encode("cp1252"), "save it as UTF-8"),
        (b"a" * 70_000, "over 64 KiB"),
    ],
    ids=["empty", "blank", "cp1252", "large"],
)
def test_a_file_without_a_passphrase_is_refused(data, cause):
    result = read(data)
    assert result.exit_code == 2 and cause in result.stderr
