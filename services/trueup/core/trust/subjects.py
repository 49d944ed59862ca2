"""The subjects of the nodes' account. Each names its caller, and NATS lets no other use it."""

from enum import StrEnum


class Verb(StrEnum):
    JOIN = "join"
    CHECK = "check"
    EXCHANGE = "exchange"
    FETCH = "fetch"
    BEAT = "beat"
    LOG = "log"


def request_subject(caller: str, verb: Verb) -> str:
    """The subject of a request. `caller` is a Node's uid or, to join, a token's public key."""
    return f"gateway.{caller}.{verb}"


def caller_at(subject: str) -> str:
    return subject.split(".")[1]


def inbox(caller: str) -> str:
    """The prefix of every subject that a caller may subscribe to."""
    return f"node.{caller}"


def notify_subject(caller: str) -> str:
    """Released agents subscribe to this subject, so its last word cannot change."""
    return f"{inbox(caller)}.poke"
