"""Assembles each service from its adapters, for `trueup run` and `trueup dev`.

Each module here builds the service of that name. Its function `build` takes a `ServiceContext` and
returns the `Service` (or several). Any `click.option` on `build` becomes a flag of both commands
and an environment variable (TRUEUP_FLAG_NAME), and is passed to `build` by keyword.

A process's keys are issued before anything is built, from what its services declare. That is the
module's `SERVICE` or, if it has one, what its function `declared` returns.
"""

import importlib
import pkgutil
import socket
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import click

from trueup.core.runtime.client import Client
from trueup.core.runtime.service import Service
from trueup.core.trust import service_keys
from trueup.core.trust.service_keys import ServiceKeys
from trueup.core.trust.state import StateFolder


@dataclass(frozen=True)
class ServiceContext:
    state: StateFolder
    """Only `api` and `dev` are sure to have the whole folder. Other services use only its path."""
    keys: ServiceKeys
    client: Client
    """The connection that the store uses."""
    servers: tuple[str, ...]
    """Where this process reaches NATS."""
    listener: Callable[[], socket.socket]
    """The API's socket, bound and listening."""
    insecure_registries: tuple[str, ...]
    resources: AsyncExitStack
    """Holds the services' adapters, and closes them once the services have stopped."""
    dev: bool = False

    def sandbox(self, name: str) -> Path:
        """The directory of a node that runs in this process."""
        return self.state.path / "nodes" / name


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def declared(name: str) -> tuple[Service, ...]:
    module = importlib.import_module(f"{__name__}.{name}")
    return module.declared() if hasattr(module, "declared") else (module.SERVICE,)


def save_keys(state: StateFolder) -> None:
    """Give each service a folder of its own keys. The API needs them all, to make backups."""
    for name in names():
        if name != "api":
            service_keys.save(state, service_keys.issue(state, name, declared(name)))


def options(name: str) -> list[click.Parameter]:
    declared: list[click.Parameter] = getattr(build_function(name), "__click_params__", [])
    for option in declared:
        option.envvar = option.envvar or "TRUEUP_" + option.opts[-1][2:].upper().replace("-", "_")
    return declared[::-1]


def services(
    name: str, context: ServiceContext, values: Mapping[str, object]
) -> tuple[Service, ...]:
    """Build one module's services. `values` may hold the options of others too."""
    own = {option.name: values[option.name] for option in options(name) if option.name}
    built = build_function(name)(context, **own)
    return built if isinstance(built, tuple) else (built,)


def build_function(name: str) -> Callable[..., Service | tuple[Service, ...]]:
    build: Callable[..., Service] = importlib.import_module(f"{__name__}.{name}").build
    return build
