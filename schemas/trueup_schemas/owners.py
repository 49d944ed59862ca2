"""The record from which the dependents of a deleted object are found."""

from typing import Annotated

from trueup_schemas.base import Named, doc


class KnownOwner(Named):
    """Records that an owner existed on this server, so that its absence means a deletion.

    It is named after the owner's uid.
    """

    refused: Annotated[
        tuple[str, ...], doc("The uids of the dependents whose deletion admission refused.")
    ] = ()
