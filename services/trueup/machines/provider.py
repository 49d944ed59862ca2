"""The interface to a provider of instances, and the job that calls it and records the result."""

from functools import partial
from typing import Protocol

from trueup.core.domain.failure import Failure
from trueup.core.runtime.runtime import Runtime
from trueup.machines.rules.instances import CannotLaunch, Launch, Termination, launched, terminated
from trueup_schemas.enrolment import JoinTokenSpec


class Provider(Protocol):
    """Either call may be interrupted, repeated, or made by two replicas of the service at once."""

    async def launch(self, request: Launch, invitation: str) -> None:
        """Create the instance for this uid, unless there is one or ever was."""

    async def terminate(self, uid: str, name: str) -> None:
        """Return once the instance is gone, and no `launch` for its uid can create it again."""


class Keys(Protocol):
    """Derives a Machine's join token from its uid, so replicas agree and no secret is stored."""

    def public_key(self, uid: str) -> str: ...

    def invitation(self, uid: str, token: JoinTokenSpec) -> str:
        """The encoded token that the instance joins with."""


async def call_provider(
    provider: Provider, keys: Keys, runtime: Runtime, key: str, job: Launch | Termination
) -> None:
    record = launched if isinstance(job, Launch) else terminated
    try:
        if isinstance(job, Launch):
            await provider.launch(job, keys.invitation(job.uid, job.token))
        else:
            await provider.terminate(job.uid, job.name)
    except Exception as error:
        # Only a Failure's message is known to hold no secret.
        generic = Failure(f"the provider raised {type(error).__name__}; see the service's log")
        failure = error if isinstance(error, Failure) else generic
        await runtime.update(partial(record, key, job.uid, failure, runtime.now()))
        if not isinstance(error, CannotLaunch):
            raise
        runtime.log.failure("cannot launch an instance", error, machine=key)
    else:
        await runtime.update(partial(record, key, job.uid, None, runtime.now()))
