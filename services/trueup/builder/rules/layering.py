"""A pool's build request: all the inputs of its OS image, as a pure function of what is stored.

The builder's ImageResult repeats the request's digest, so anyone can tell whether it is stale. A
pool has a request if it has a MachineOSConfig, and also if its `osImageURL` is a tag. The tag is
resolved once for the pool, as nodes that each resolved it could boot different images.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from trueup.core.domain import digests
from trueup.core.domain.lookups import last_rendering
from trueup.core.domain.view import View
from trueup_schemas import os_images_v1alpha1 as v1alpha1
from trueup_schemas.base import Problem, Struct
from trueup_schemas.builds import Build, Logins, Recipe, Resolution
from trueup_schemas.configs import RenderResult
from trueup_schemas.core import Secret
from trueup_schemas.names import CONFIG_NAMESPACE, MCO_NAMESPACE, REBUILD
from trueup_schemas.os_images import MachineOSConfig
from trueup_schemas.pools import MachineConfigPool
from trueup_schemas.references import Reference
from trueup_schemas.resource import resource_key
from trueup_schemas.targets import Target

READS = (MachineConfigPool, MachineOSConfig, RenderResult, Secret)

FLEET_PULL_SECRET = resource_key(CONFIG_NAMESPACE, "pull-secret")
"""If this Secret exists, the builder and every node pull with it."""

_PULL = "spec.baseImagePullSecret"
_PUSH = "spec.renderedImagePushSecret"
_NODE_PULL = "spec.buildOutputs.currentImagePullSecret"


class BuildRequest(Struct):
    """Everything that a pool's ImageResult depends on."""

    target: Target | None
    """The pool's rendered config, if it has one."""
    base: str
    recipe: Recipe | None
    """None if the pool is not in image mode or has not rendered. Its base may still be a tag."""
    logins: Logins
    problems: tuple[Problem, ...]
    """A problem for each Secret that is named but cannot be used."""
    rebuild: bool
    reads: tuple[str, ...] = ()
    """A change under one of these paths needs a build, whatever the disruption policy says."""

    @property
    def digest(self) -> str:
        return digests.of_values(self)


def requested(view: View, pool_name: str) -> str:
    """The digest of the pool's build request, or "" if the pool does not need the builder."""
    return found.digest if (found := request(view, pool_name)) else ""


def request(view: View, pool_name: str) -> BuildRequest | None:
    pool = view.get(MachineConfigPool, pool_name)
    if pool is None:
        return None
    rendering = last_rendering(view, pool)
    target = rendering.target if rendering else None
    base = target.image if target else ""
    config = os_config(view, pool_name)
    if config is None:
        if not base or Reference.of(base).digest:
            return None
        logins = Logins(pull=_fleet_secret(view))
        return BuildRequest(
            target=target, base=base, recipe=None, logins=logins, problems=(), rebuild=False
        )
    base = config.metadata.annotations.get(v1alpha1.BASE_IMAGE, base)
    named = named_secrets(config)
    return BuildRequest(
        target=target,
        base=base,
        recipe=_recipe(config, target, base) if target else None,
        logins=Logins(
            pull=_fleet_secret(view) + tuple(key for path, key in named if path == _PULL),
            push=tuple(key for path, key in named if path == _PUSH),
        ),
        problems=tuple(filter(None, (_secret_problem(view, *secret) for secret in named))),
        rebuild=REBUILD in config.metadata.annotations,
        reads=config.build_reads,
    )


def resolution(view: View, pool_name: str, request: BuildRequest | None) -> Resolution | None:
    """The pool's Resolution, if its base is a tag.

    A tag that is already resolved keeps its digest, so that editing a file never brings a new OS.
    """
    if not request or not request.base or Reference.of(request.base).digest:
        return None
    known = view.get(Resolution, pool_name)
    if known and known.tag == request.base:
        return replace(known, logins=request.logins)
    return Resolution(name=pool_name, tag=request.base, logins=request.logins)


def last_attempt(builds: Iterable[Build], recipe: Recipe) -> Build | None:
    attempts = (build for build in builds if build.recipe == recipe)
    return max(attempts, key=lambda build: build.attempt, default=None)


def os_config(view: View, pool_name: str) -> MachineOSConfig | None:
    """The MachineOSConfig that puts a pool in image mode. If two name the pool, the older wins."""
    configs = os_configs(view, pool_name)
    return min(configs, key=lambda c: (str(c.metadata.creation_timestamp), c.key), default=None)


def os_configs(view: View, pool_name: str) -> list[MachineOSConfig]:
    configs = view.all(MachineOSConfig).values()
    return [config for config in configs if config.spec.machine_config_pool.name == pool_name]


def duplicate_problems(view: View, new: MachineOSConfig) -> Iterator[Problem]:
    pool_name = new.spec.machine_config_pool.name
    if (other := os_config(view, pool_name)) and other.key != new.key:
        message = f"pool {pool_name} has MachineOSConfig {other.key} already"
        yield Problem("spec.machineConfigPool.name", message, "edit that one, or delete it first")


def pull_secrets(view: View, pool_name: str) -> tuple[str, ...]:
    """The keys of the Secrets that the pool's nodes pull with. Later ones win."""
    config = os_config(view, pool_name)
    named = [key for path, key in named_secrets(config) if path != _PUSH] if config else []
    return tuple(dict.fromkeys([*_fleet_secret(view), *named]))


def docker_config(secret: Secret | None) -> bytes | None:
    """A Secret's logins, as the text of a Docker config."""
    if secret is None:
        return None
    modern, legacy = secret.data.get(".dockerconfigjson"), secret.data.get(".dockercfg")
    return modern or (b'{"auths":%s}' % legacy if legacy else None)


def _fleet_secret(view: View) -> tuple[str, ...]:
    return (FLEET_PULL_SECRET,) if view.get(Secret, FLEET_PULL_SECRET) else ()


def secret_keys(config: MachineOSConfig) -> list[str]:
    """The Secrets that a MachineOSConfig names."""
    return [key for _, key in named_secrets(config)]


def named_secrets(config: MachineOSConfig) -> list[tuple[str, str]]:
    pull = config.spec.base_image_pull_secret
    fields = {
        _PULL: pull.name if pull else "",
        _PUSH: config.spec.rendered_image_push_secret.name,
        _NODE_PULL: config.metadata.annotations.get(v1alpha1.NODE_PULL_SECRET),
    }
    return [(path, resource_key(MCO_NAMESPACE, name)) for path, name in fields.items() if name]


def _secret_problem(view: View, path: str, key: str) -> Problem | None:
    secret = view.get(Secret, key)
    if docker_config(secret):
        return None
    namespace, _, name = key.partition("/")
    return Problem(
        path,
        f"the Secret {key} {'holds no registry login' if secret else 'does not exist'}",
        f"make it with `kubectl -n {namespace} create secret docker-registry {name}`",
    )


def _recipe(config: MachineOSConfig, target: Target, base: str) -> Recipe:
    return Recipe(
        pool=config.spec.machine_config_pool.name,
        os_config=config.key,
        config=target.config,
        blob=target.blob,
        base=base,
        repository=Reference.of(config.spec.rendered_image_push_spec).repository,
        containerfiles=config.spec.container_file,
        extensions_image=config.metadata.annotations.get(v1alpha1.EXTENSIONS_IMAGE, ""),
        release=config.metadata.annotations.get(v1alpha1.RELEASE, ""),
    )
