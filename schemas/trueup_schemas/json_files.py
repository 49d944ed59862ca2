"""The files of schemas/json. `make schemas` runs this module to write them."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from trueup_schemas import catalog, ignition
from trueup_schemas.base import Json
from trueup_schemas.json_schema import DIALECT, manifest_schema, type_schema


def _schemas() -> Iterator[tuple[str, Json]]:
    for name, kind in catalog.kinds().items():
        for version in (kind.api.version, *kind.api.older):
            yield f"kinds/{name}.{version}", manifest_schema(kind, version)
    for name, record in catalog.records().items():
        if name not in catalog.kinds():
            yield f"records/{name}", type_schema(record)
    yield "Ignition", type_schema(ignition.Config)


def files() -> dict[str, str]:
    """The text of each file, by its path within the folder."""
    return {
        f"{name}.json": json.dumps({"$schema": DIALECT, **schema}, indent=2) + "\n"
        for name, schema in _schemas()
    }


def write(folder: Path) -> None:
    wanted = {folder / name: text for name, text in files().items()}
    for stale in set(folder.rglob("*.json")) - set(wanted):
        stale.unlink()
    for path, text in wanted.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
