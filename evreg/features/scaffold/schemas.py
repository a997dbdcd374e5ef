"""Write the JSON Schemas of evreg's definitions, for editors."""

import json
from importlib.metadata import entry_points
from pathlib import Path

from evreg.checks.table import BUILT_IN, ENTRY_POINT, check_type
from evreg.features.scaffold.schema_builder import schemas
from evreg.models.base import Result


class WrittenSchemas(Result):
    written: list[str]


def schema_files(*, plugins: bool = True) -> dict[str, str]:
    """File name -> content. `plugins` adds the check types of other installed packages."""
    names = sorted({*BUILT_IN, *(entry_points(group=ENTRY_POINT).names if plugins else ())})
    made = schemas({name: check_type(name) for name in names})
    return {f"{kind}.schema.json": json.dumps(schema, indent=1) + "\n" for kind, schema in made.items()}


def write_schemas(folder: Path) -> WrittenSchemas:
    files = {folder / name: content for name, content in schema_files().items()}
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_bytes(content.encode())
    return WrittenSchemas(written=list(map(str, files)))
