"""A suite's files into its cases, instruments and hash."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from evreg.checks.table import IMPLIED_BY_FIELD
from evreg.definitions.case_files import Row, checked_row, open_cases, without_sheet
from evreg.definitions.cases import CaseParts, CaseReader, labels_hash, part_hash
from evreg.definitions.documents import position, validate
from evreg.definitions.instruments import LoadedCheck, load_check, per_case_instrument
from evreg.definitions.resources import TreeResources, located_at
from evreg.definitions.suite_file import SuiteFile
from evreg.errors import DefinitionError, suggest
from evreg.hashing import canonical, digest
from evreg.models.paths import is_glob
from evreg.models.suite import Case, Instrument, Suite, describe_where


@dataclass(frozen=True)
class LoadedSuite:
    """A suite with what it takes to run it."""

    suite: Suite
    system: str
    shared_checks: Mapping[str, LoadedCheck]
    own_checks: Mapping[str, Mapping[str, LoadedCheck]]  # by case id
    resources: TreeResources

    def checks_of(self, case: Case) -> list[LoadedCheck]:
        own = self.own_checks.get(case.id, {})
        return [own.get(name) or self.shared_checks[name] for name in case.metrics]

    def all_checks(self) -> list[LoadedCheck]:
        own = {id(check): check for checks in self.own_checks.values() for check in checks.values()}
        return [*self.shared_checks.values(), *own.values()]


def seen_by_checks(case: Case) -> dict[str, Any]:
    return {"id": case.id, **case.stimulus, **case.key}


def suite_hash(suite: Suite) -> str:
    cases = [
        (case.id, case.stimulus_hash, case.key_hash, labels_hash(case.labels), case.metrics, suite.repeats_of(case))
        for case in suite.cases.values()
    ]
    instruments = {name: (instrument.hash, instrument.required) for name, instrument in suite.instruments.items()}
    return digest({"instruments": instruments, "cases": sorted(cases), "cluster": suite.cluster})


def _matching_files(pattern: str, resources: TreeResources, file: str) -> list[str]:
    """A glob may well match the suite file beside the cases, or the lock file of an open workbook."""
    found = sorted(resources.tree.content_ids(resources.locate(pattern)))
    return [
        path for path in found if resources.tree.name(path) != file and not path.rpartition("/")[2].startswith("~$")
    ]


class _SuiteBuilder:
    def __init__(self, written: SuiteFile, resources: TreeResources, file: str) -> None:
        self.written, self.resources, self.file = written, resources, file
        self.file_versions: set[str] = set()
        self.shared: dict[str, LoadedCheck] = {}
        self.own_instruments: dict[str, Instrument] = {}
        self._own_cache: dict[tuple[str, bytes], LoadedCheck] = {}
        self._metric_sets: dict[tuple[str, ...], tuple[str, ...]] = {}  # shared between cases, to save memory
        for entry in written.checks:
            loaded = load_check(entry, resources, file)
            if self.shared.setdefault(loaded.name, loaded) is not loaded:
                raise DefinitionError(f"two checks are named '{loaded.name}'", where=loaded.where, fix="Rename one.")
        self.declared = dict(self.shared)
        self.reader = CaseReader(written, [name for loaded in self.shared.values() for name in loaded.check.where])
        self.implied = [name for name in IMPLIED_BY_FIELD if name not in self.declared]
        for field, implied in IMPLIED_BY_FIELD.items():
            loaded = self.shared.setdefault(field, load_check({"name": field, "type": implied}, resources, file))
            if loaded.check.type != implied:
                raise DefinitionError(
                    f"'{field}' is the metric of the case field of that name", where=loaded.where, fix="Rename it."
                )

    def rows(self) -> Iterator[tuple[Row, TreeResources]]:
        for entry in self.written.cases:
            if not isinstance(entry, str):
                yield checked_row(entry, position(self.file, entry)), self.resources
                continue
            named, sheet = without_sheet(entry.removeprefix("file://"))
            base = replace(self.resources, folder="") if is_glob(named) else self.resources
            for path in _matching_files(named, self.resources, self.file) if is_glob(named) else [named]:
                opened, beside = (
                    open_cases(base.read(path), base.name(path), self.reader.columns.marks, sheet),
                    base.beside(path),
                )
                self.file_versions.add(opened.version)
                yield from ((row, beside) for row in opened.rows)

    def _own_checks(self, parts: CaseParts, resources: TreeResources, where: str) -> dict[str, LoadedCheck]:
        own: dict[str, LoadedCheck] = {}
        for entry in parts.key.pop("checks", ()):
            cache_key = resources.folder, canonical(entry)
            if cache_key not in self._own_cache:
                plain = dict(entry) if isinstance(entry, dict) else entry
                self._own_cache[cache_key] = load_check(plain, resources, where)
            loaded = self._own_cache[cache_key]
            instrument = per_case_instrument(loaded.instrument)
            if loaded.name in own or loaded.name in self.shared:
                raise DefinitionError(f"two checks are named '{loaded.name}'", fix="Give each its own `name`.")
            if self.own_instruments.setdefault(loaded.name, instrument) != instrument:
                raise DefinitionError(
                    f"the check '{loaded.name}' has another rubric or pass_at in an earlier case", fix="Rename one."
                )
            own[loaded.name] = loaded
        return own

    def case(self, row: Row, resources: TreeResources) -> tuple[Case, dict[str, LoadedCheck]] | None:
        parts = self.reader.split(row[0])
        own = self._own_checks(parts, resources, row[1])
        # Enough of a case to select by; it is hashed only once it is known to belong to the suite.
        draft = Case(parts.id or "", "", "", parts.labels, (), parts.stimulus, parts.key)
        if self.written.where and not draft.matches(self.written.where):
            return None
        seen = seen_by_checks(draft)
        metrics = [name for name, loaded in self.declared.items() if _reaches(loaded, draft, seen)]
        metrics += [name for name in self.implied if name in seen and _reaches(self.shared[name], draft, seen)]
        if idle := [name for name, loaded in own.items() if not _reaches(loaded, draft, seen)]:
            raise DefinitionError(
                f"its own check '{idle[0]}' does not apply to this case",
                fix="Give the check a `value`, or the case the field that it reads.",
            )
        if not metrics and not own:
            raise DefinitionError(
                f"no check applies to this case (its fields: {', '.join(row[0])})",
                fix="Give it the field that a check reads, such as `expected` or `must_contain`, or add a check "
                "to the suite. Name a column for a field with: fields: {expected: COLUMN}",
            )
        own_hashes = {"checks": {name: check.instrument.hash for name, check in own.items()}} if own else {}
        names = tuple(sorted((*metrics, *own)))
        case = Case(
            id=draft.id,
            stimulus_hash=part_hash(parts.stimulus),
            key_hash=part_hash(parts.key | own_hashes),
            labels=parts.labels,
            metrics=self._metric_sets.setdefault(names, names),
            stimulus=parts.stimulus,
            key=parts.key,
            where=row[1],
        )
        return case, own


def _reaches(loaded: LoadedCheck, case: Case, seen: Mapping[str, Any]) -> bool:
    # Selection comes first: a check must not object to the key of a case that it leaves alone.
    return (not loaded.check.where or case.matches(loaded.check.where)) and loaded.check.applies(seen)


def _with_ids(cases: list[tuple[Case, dict[str, LoadedCheck]]]) -> Iterator[tuple[Case, dict[str, LoadedCheck]]]:
    """Derive missing ids from the stimulus, numbering twins in an order that the file's own does not affect."""
    yield from (entry for entry in cases if entry[0].id)
    twins: Counter[str] = Counter()
    unnamed = (entry for entry in cases if not entry[0].id)
    for case, own in sorted(unnamed, key=lambda entry: (entry[0].key_hash, labels_hash(entry[0].labels))):
        derived = case.stimulus_hash[:12]
        twins[derived] += 1
        yield replace(case, id=derived if twins[derived] == 1 else f"{derived}-{twins[derived]}"), own


def _system_name(written: SuiteFile, resources: TreeResources) -> str:
    systems = resources.config.systems
    name = written.system or (next(iter(systems)) if len(systems) == 1 else "")
    if name not in systems:
        what = f"the config has no system '{name}'" if name else "the suite names no `system`"
        raise DefinitionError(what, fix=suggest(name, systems))
    return name


def _read_cases(builder: _SuiteBuilder) -> tuple[dict[str, Case], dict[str, dict[str, LoadedCheck]]]:
    read = []
    for row, resources in builder.rows():
        try:
            if entry := builder.case(row, resources):
                read.append(entry)
        except DefinitionError as error:
            error.where = error.where or row[1]
            raise
    if not read:
        selection = f" with {describe_where(builder.written.where)}" if builder.written.where else ""
        raise DefinitionError(f"the suite has no cases{selection}", fix="Add at least one case.")
    builder.reader.columns.refuse_unseen()
    cases: dict[str, Case] = {}
    own_checks = {}
    for case, own in _with_ids(read):
        if cases.setdefault(case.id, case) is not case:
            raise DefinitionError(
                f"the id '{case.id}' is also used at {cases[case.id].where}",
                where=case.where,
                fix="Give each case its own id.",
            )
        if own:
            own_checks[case.id] = own
    return cases, own_checks


def load_suite(name: str, path: str, resources: TreeResources) -> dict[bool, LoadedSuite]:
    """The ordinary cases and the held-out ones as a suite each, keyed by `holdout`. An empty split is left out."""
    file = resources.name(path)
    document = resources.document(path)
    written = validate(SuiteFile, document, file)
    with located_at(position(file, document, ["system"])):
        system = _system_name(written, resources)
    with located_at(position(file, document, ["cases"])):
        builder = _SuiteBuilder(written, resources, file)
        cases, own_checks = _read_cases(builder)
    used = {metric for case in cases.values() for metric in case.metrics}
    for check in builder.declared.values():
        # A selection from shared cases may rightly leave a check idle.
        if check.name not in used and not written.where:
            raise DefinitionError(
                f"the check '{check.name}' applies to no case",
                where=check.where,
                fix="Correct its `where`, give it a `value`, or give cases the field that it reads.",
            )
    instruments = {name: check.instrument for name, check in builder.shared.items()} | builder.own_instruments
    splits = {}
    for holdout in (False, True):
        if chosen := {case.id: case for case in cases.values() if case.holdout == holdout}:
            metrics = {metric for case in chosen.values() for metric in case.metrics}
            suite = Suite(
                name=name,
                hash="",
                instruments={metric: instrument for metric, instrument in instruments.items() if metric in metrics},
                cases=chosen,
                version=written.version or "+".join(sorted(builder.file_versions - {""})),
                owners=written.owner,
                repeats=written.repeats,
                repeat_where=written.repeat_where,
                cluster=written.cluster,
                slices=written.slices,
                holdout=holdout,
                settings={metric: check.check.settings() for metric, check in builder.shared.items()},
            )
            shared = {metric: check for metric, check in builder.shared.items() if metric in metrics}
            own = {case: checks for case, checks in own_checks.items() if case in chosen}
            splits[holdout] = LoadedSuite(replace(suite, hash=suite_hash(suite)), system, shared, own, resources)
    return splits
