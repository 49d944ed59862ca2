"""Asking a registry what the tag of a pool's OS image stands for."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from trueup.builder.tool import Registry, logins
from trueup.containers.facts import ImageError
from trueup.domain.steps import Put
from trueup.domain.view import View
from trueup.runtime.runtime import Runtime
from trueup_schemas.builds import Resolution


def wanted(view: View) -> Mapping[str, str]:
    return {name: each.tag for name, each in view.all(Resolution).items() if not each.image}


async def run(registry: Registry, runtime: Runtime, pool_name: str, tag: str) -> None:
    async def record(image: str, error: str) -> None:
        def rule(view: View) -> Iterator[Put]:
            if asked := _open(view, pool_name, tag):
                yield Put(replace(asked, image=image, error=error))

        await runtime.update(rule)

    cache = runtime.cache
    # The worker ends this. A tag that is asked for again may never have looked answered to it.
    while True:
        await cache.changed.until(lambda: _open(cache, pool_name, tag))
        keys = cache.all(Resolution)[pool_name].logins.pull
        try:
            await record(await registry.resolve(tag, logins(cache, keys)), "")
        except ImageError as error:
            await record("", str(error))
            raise


def _open(view: View, pool_name: str, tag: str) -> Resolution | None:
    asked = view.get(Resolution, pool_name)
    return asked if asked and asked.tag == tag and not asked.image else None
