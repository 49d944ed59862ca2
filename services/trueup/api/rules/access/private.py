"""Keeps private contents from a planner, who could otherwise test guesses at them.

"Nothing would change" confirms a guess. So private contents are replaced by a placeholder on one
side of each comparison, and the answer is the same for a right guess as for a wrong one.
"""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from trueup.api.rules.changes.differences import is_private
from trueup.core.domain.view import View
from trueup_schemas.base import Json
from trueup_schemas.configs import MachineConfig
from trueup_schemas.core import Secret
from trueup_schemas.host_configs import HostConfig, HostFile
from trueup_schemas.ignition import File
from trueup_schemas.names import LAST_APPLIED
from trueup_schemas.plans import Difference, Plan, PoolPlan
from trueup_schemas.resource import Resource

_PLACEHOLDER = "private"
_HIDDEN = " (the contents are private)"


def private_paths(view: View) -> set[str]:
    """The paths that any config keeps private. Another config's file there is private too."""
    files = (file for config in view.all(MachineConfig).values() for file in _files(config))
    texts = (file for config in view.all(HostConfig).values() for file in config.spec.files)
    return {file["path"] for file in files if _is_private(file)} | {
        file.path for file in texts if _is_private_text(file)
    }


def blinded(resource: Resource, paths: Collection[str] = ()) -> Resource:
    """The object with a placeholder for its private contents, and for its files at these paths."""
    match resource:
        case Secret():
            data = dict.fromkeys(resource.data, _PLACEHOLDER.encode())
            return _without_copy(replace(resource, data=data, immutable=None))
        case MachineConfig() if config := resource.spec.config:
            files = [
                _blinded_file(file) if _is_private(file) or file["path"] in paths else file
                for file in _files(resource)
            ]
            if files != [*_files(resource)]:
                config = config | {"storage": config["storage"] | {"files": files}}
                return _without_copy(replace(resource, spec=replace(resource.spec, config=config)))
        case HostConfig():
            texts = tuple(
                _blinded_text(file) if _is_private_text(file) or file.path in paths else file
                for file in resource.spec.files
            )
            if texts != resource.spec.files:
                return _without_copy(replace(resource, spec=replace(resource.spec, files=texts)))
    return resource


def without_private(plan: Plan, paths: Collection[str]) -> Plan:
    """Hide the files at these paths, even where another config makes them readable to all."""

    def shown(difference: Difference) -> Difference:
        return replace(difference, diff=(_HIDDEN,)) if difference.name in paths else difference

    def of_pool(pool: PoolPlan) -> PoolPlan:
        # The name is a digest of the contents, and a planner can choose what else goes into it.
        renamed = paths and pool.after not in ("", pool.before)
        after = f"rendered-{pool.name}-(hidden)" if renamed else pool.after
        return replace(pool, after=after, differences=tuple(map(shown, pool.differences)))

    return replace(plan, pools=tuple(map(of_pool, plan.pools)))


def _files(config: MachineConfig) -> Iterator[Json]:
    yield from ((config.spec.config or {}).get("storage") or {}).get("files") or ()


def _is_private(file: Json) -> bool:
    return is_private(File(path=file["path"], mode=file.get("mode")))


def _blinded_file(file: Json) -> Json:
    kept = {key: value for key, value in file.items() if key != "append"}
    return kept | {"contents": {"source": f"data:,{_PLACEHOLDER}"}}


def _is_private_text(file: HostFile) -> bool:
    """A Secret is never compared with a file, and everyone may read a ConfigMap."""
    return file.text is not None and is_private(File(path=file.path, mode=file.mode))


def _blinded_text(file: HostFile) -> HostFile:
    return HostFile(
        path=file.path, text=_PLACEHOLDER, mode=file.mode, user=file.user, group=file.group
    )


def _without_copy(resource: Resource) -> Resource:
    """Remove kubectl's last-applied annotation, which holds the contents too."""
    annotations = {k: v for k, v in resource.metadata.annotations.items() if k != LAST_APPLIED}
    return replace(resource, metadata=replace(resource.metadata, annotations=annotations))
