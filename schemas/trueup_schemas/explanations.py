"""What an object is waiting for, as the API serves it at /trueup/v1/explain."""

from datetime import datetime
from typing import Annotated

from trueup_schemas.base import Struct, doc


class Cause(Struct):
    reason: Annotated[str, doc("One word for programs, such as Paused or Silent.")]
    message: Annotated[str, doc("The cause, as a sentence for people.")]
    since: datetime | None = None
    advice: Annotated[str, doc("What an operator can do about it.")] = ""
    command: Annotated[str, doc("A command that follows the advice, if there is one.")] = ""
    node: Annotated[str, doc("The node that is the cause, if one is.")] = ""
    log: Annotated[tuple[str, ...], doc("For admins, the last lines of a unit that failed.")] = ()


class Explanation(Struct, omit_defaults=False):
    kind: str
    name: str
    summary: str
    causes: Annotated[tuple[Cause, ...], doc("The main cause is first. Empty if all is well.")] = ()
    omitted: Annotated[int, doc("How many further causes were left out.")] = 0
