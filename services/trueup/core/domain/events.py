"""Makes Events. Yield one straight after the write that it announces, and never without it."""

from datetime import datetime

from trueup.core.domain import digests
from trueup.core.domain.steps import Put
from trueup_schemas.core import Event, EventSource
from trueup_schemas.resource import ObjectMeta, ObjectReference

MESSAGE_LIMIT = 1024


def announce(
    subject: ObjectReference,
    reason: str,
    message: str,
    *,
    source: str,
    now: datetime,
    warning: bool = False,
    name: str = "",
) -> Put:
    identity = digests.of_values(subject, reason, message, now)
    second = now.replace(microsecond=0)
    return Put(
        Event(
            metadata=ObjectMeta(
                name=name or f"{subject.name[:200]}.{identity[:16]}",
                namespace=subject.namespace or "default",
                uid=identity,
                creation_timestamp=second,
            ),
            involved_object=subject,
            type="Warning" if warning else "Normal",
            reason=reason,
            message=message[:MESSAGE_LIMIT],
            source=EventSource(component=source),
            first_timestamp=second,
            last_timestamp=second,
            count=1,
        )
    )
