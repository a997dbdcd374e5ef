"""The files that a definition names, read from its tree."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from evreg.errors import DefinitionError, suggest
from evreg.models.config import Config, SystemSpec
from evreg.models.paths import join
from evreg.models.resources import S
from evreg.project.case_files import Row, read_rows, without_sheet
from evreg.project.documents import decode, decode_with_lf, parse_document, validate
from evreg.project.inputs import deps_files, named_files
from evreg.project.python_sources import module_sources, script_sources
from evreg.project.tree import Tree


@contextmanager
def located_at(where: str) -> Iterator[None]:
    """Give a place to errors that have none."""
    try:
        yield
    except DefinitionError as error:
        error.where = error.where or where
        raise


@dataclass(frozen=True, eq=False, repr=False)
class TreeResources:
    """Implements `Resources`, and notes what was consulted. Copies made by `beside` share the notes."""

    tree: Tree
    root: str
    config: Config
    folder: str
    parsed: set[str] = field(default_factory=set)  # counted by their parsed content
    quoted: dict[str, str] = field(default_factory=dict)  # rubrics and prompts, which the ledger keeps
    hashed: set[str] = field(default_factory=set)
    _sources: dict[str, Mapping[str, str]] = field(default_factory=dict)

    def locate(self, path: str) -> str:
        return join(self.folder, path)

    def name(self, path: str) -> str:
        return self.tree.name(self.locate(path))

    def exists(self, path: str) -> bool:
        located = self.locate(without_sheet(path)[0])
        return not located.startswith(("/", "..")) and self.tree.is_file(located)

    def read(self, path: str) -> bytes:
        self.parsed.add(self.tree.resolve(self.locate(path)))
        return self.tree.read(self.locate(path))

    def text(self, path: str) -> str:
        located = self.locate(path)
        if located not in self.quoted:
            self.quoted[located] = decode_with_lf(self.read(path), self.name(path))
        return self.quoted[located]

    def document(self, path: str) -> Any:
        return parse_document(decode(self.read(path), self.name(path)), self.name(path))

    def settings(self, path: str, model: type[S]) -> S:
        return validate(model, parse_document(self.text(path), self.name(path)), self.name(path))

    def rows(self, path: str) -> list[Row]:
        path, sheet = without_sheet(path)
        return list(read_rows(self.read(path), self.name(path), sheet))

    def beside(self, path: str) -> "TreeResources":
        return replace(self, folder=posixpath.dirname(self.locate(path)))

    def _noted(self, ids: Mapping[str, str]) -> Mapping[str, str]:
        self.hashed.update(ids)
        return ids

    def content_ids(self, path: str) -> Mapping[str, str]:
        ids = self.tree.content_ids(self.locate(path))
        return self._noted(ids | script_sources(self.tree, self.root, *(name for name in ids if name.endswith(".py"))))

    def python_sources(self, function: str) -> Mapping[str, str]:
        module = function.partition(":")[0]
        if module not in self._sources:
            self._sources[module] = module_sources(self.tree, self.root, module)
        return self._noted(self._sources[module])

    def judge(self, name: str) -> tuple[SystemSpec, Mapping[str, str]]:
        if name not in self.config.judges:
            how = f"Define `{name}` under `judges` in .evreg/config.yaml, as you would a system."
            fix = suggest(name, self.config.judges) if self.config.judges else how
            raise DefinitionError(f"the config has no judge '{name}'", fix=fix)
        spec = self.config.judges[name]
        declared = deps_files(self.tree, self.root, spec.deps) if spec.deps else {}
        return spec, self._noted(declared | named_files(self.tree, self.root, spec))
