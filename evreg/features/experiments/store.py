"""The experiments of this clone: one folder each, beside the ledger. Their runs are in the ledger, and stay local."""

import shutil
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from evreg.errors import DamagedRecord, UsageError, suggest
from evreg.features.experiments.edits import set_key
from evreg.features.experiments.settings import Setting
from evreg.ledger.layout import Entry
from evreg.models.base import StoredModel
from evreg.models.records import Run, Stored
from evreg.workflows.session import Session

_FILE = "experiment.json"


class FileEdit(StoredModel):
    """`before` and `after` are hashes of the file's content. Without `keys`, all of it was swapped."""

    before: str
    after: str
    keys: tuple[Setting, ...] = ()


class Outcome(StoredModel):
    run: str | None = None
    finished: bool = False
    crash: str = ""


class Experiment(StoredModel):
    """One variant of the work tree."""

    name: str
    root: str
    created: str
    commit: str
    system: str
    settings: dict[str, Any]
    files: dict[str, FileEdit]
    suites: dict[str, Outcome]
    # By suite: the model that the work tree's `price` was written for, where the experiment keeps that price.
    priced_for: dict[str, str] = {}


def with_keys(data: bytes, path: str, keys: Iterable[Setting], system: str) -> bytes:
    for setting in keys:
        data = set_key(data, path, setting.key, setting.value, "" if setting.file else system)
    return data


class ExperimentStore:
    def __init__(self, session: Session) -> None:
        self.session, self.folder = session, session.home / "experiments"

    def all(self) -> dict[str, Experiment]:
        """This project's, oldest first."""
        found = []
        for path in self.folder.glob(f"*/{_FILE}"):
            try:
                found.append(Experiment.model_validate_json(path.read_bytes()))
            except ValidationError as error:
                raise DamagedRecord("this is no experiment", where=str(path), fix="Delete its folder.") from error
        found.sort(key=lambda experiment: experiment.created)
        return {experiment.name: experiment for experiment in found if experiment.root == self.session.root}

    def named(self, names: Iterable[str]) -> list[Experiment]:
        known = self.all()
        for name in names:
            if name not in known:
                fix = suggest(name, known) if known else "Make some with: evreg exp run"
                raise UsageError(f"there is no experiment '{name}'", fix=fix)
        return [known[name] for name in dict.fromkeys(names)]

    def save(self, experiment: Experiment, swapped: Mapping[str, bytes]) -> None:
        """`swapped` is kept by its hash, so that the experiment can be applied after the idea's file has changed."""
        (folder := self.folder / experiment.name).mkdir(parents=True, exist_ok=True)
        for path, data in swapped.items():
            (folder / experiment.files[path].after).write_bytes(data)
        (staged := folder / f"{_FILE}.new").write_text(experiment.model_dump_json(indent=1))
        staged.replace(folder / _FILE)

    def remove(self, experiment: Experiment) -> None:
        """Its runs stay in the local ledger, whose outputs `purge` deletes."""
        shutil.rmtree(self.folder / experiment.name)

    def swapped(self, experiment: Experiment, path: str) -> bytes:
        return (self.folder / experiment.name / experiment.files[path].after).read_bytes()

    def runs(self, experiments: Iterable[Experiment]) -> dict[str, Stored[Run]]:
        ids = [outcome.run for experiment in experiments for outcome in experiment.suites.values() if outcome.run]
        return {run.id: run for run in self.session.ledger.load(Run, [Entry(0, "run", name) for name in ids])}
