"""Reading a node's journal. The lines are encrypted for the one API request that asked for them."""

from datetime import datetime
from typing import Annotated

from trueup_schemas.base import Named, Struct, doc

MAX_LINES = 2000
MAX_BYTES = 256 * 1024


class LogQuery(Named):
    """A request for one page of a node's journal. Its name is random, and it lives for seconds."""

    node: str
    created: datetime
    public_key: Annotated[bytes, doc("The Curve25519 key to encrypt the page for.")]
    unit: str = ""
    lines: Annotated[int, doc("The most lines to give.", ge=1, le=MAX_LINES)] = 200
    after: Annotated[str, doc("If given, wait for lines after this cursor.")] = ""
    of_rollback: Annotated[bool, doc("Give what the node kept when it last rolled back.")] = False


class LogPage(Struct):
    lines: tuple[str, ...] = ()
    cursor: str = ""
    error: str = ""


class LogAnswer(Named):
    """A node's answer. It has the name of the query."""

    sealed: Annotated[bytes, doc("A LogPage in a sealed box.", max_length=2 * MAX_BYTES)]
