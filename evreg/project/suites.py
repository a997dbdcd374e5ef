"""A suite's files into its cases, instruments and hash."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from evreg.checks.table import IMPLIED_BY_FIELD
from evreg.errors import MOST_ERRORS, DefinitionError, InputUnavailable, suggest
from evreg.hashing import canonical, digest, digest_bytes, short
from evreg.models.paths import is_glob
from evreg.models.suite import Case, Instrument, Suite, describe_where
from evreg.project.case_files import Row, checked_row, open_cases, without_sheet
from evreg.project.cases import CaseParts, CaseReader, labels_hash, part_hash
from evreg.project.documents import alike_once, all_of, decode, parse_yaml, position, validate
from evreg.project.instruments import LoadedCheck, load_check, per_case_instrument
from evreg.project.promptfoo_files import NamedFile, with_files
from evreg.project.promptfoo_tests import is_promptfoo
from evreg.project.resources import TreeResources, located_at
from evreg.project.suite_file import SuiteFile


@dataclass(frozen=True)
class LoadedSuite:
    """A suite with what it takes to run it."""

    suite: Suite
    system: str
    shared_checks: Mapping[str, LoadedCheck]
    own_checks: Mapping[str, Mapping[str, LoadedCheck]]  # by case id
    resources: TreeResources
    unavailable: InputUnavailable | None = None  # why it is known only from a run's record, and cannot be run

    def checks_of(self, case: Case) -> list[LoadedCheck]:
        if self.unavailable:
            raise self.unavailable
        own = self.own_checks.get(case.id, {})
        return [own.get(name) or self.shared_checks[name] for name in case.metrics]

    def all_checks(self) -> list[LoadedCheck]:
        own = {id(check): check for checks in self.own_checks.values() for check in checks.values()}
        return [*self.shared_checks.values(), *own.values()]


class _Splits(dict[bool, LoadedSuite]):
    """Keyed by `holdout`. Unlike a plain dict, it can be referred to weakly."""

    parsed: "_Splits | None" = None  # those whose cases it shares, which it keeps in memory


# A gate loads each suite from several trees, in which it is mostly the same. The key covers all that decides it.
_IN_MEMORY: WeakValueDictionary[str, _Splits] = WeakValueDictionary()


class _CaseFile(NamedTuple):
    path: str
    sheet: str
    content_id: str
    resources: TreeResources  # for the files that its cases name


def seen_by_checks(case: Case) -> dict[str, Any]:
    return {"id": case.id, **case.stimulus, **case.key}


def suite_hash(suite: Suite) -> str:
    distinct = {id(case.labels): case.labels for case in suite.cases.values()}
    labels = {identity: labels_hash(shared) for identity, shared in distinct.items()}
    cases = [
        (case.id, case.stimulus_hash, case.key_hash, labels[id(case.labels)], case.metrics, suite.repeats_of(case))
        for case in suite.cases.values()
    ]
    cases.sort()
    instruments = {name: (instrument.hash, instrument.required) for name, instrument in suite.instruments.items()}
    return digest({"instruments": instruments, "cases": cases, "cluster": suite.cluster})


def _case_files(entry: str, resources: TreeResources, suite_path: str) -> Iterator[_CaseFile]:
    named, sheet = without_sheet(entry.removeprefix("file://"))
    paths = [named]
    if is_glob(named):
        # A glob may well match the suite file beside the cases, or the lock file of an open workbook.
        found = resources.tree.content_ids(resources.locate(named)).keys() - {suite_path}
        paths = sorted(path for path in found if not path.rpartition("/")[2].startswith("~$"))
        resources = replace(resources, folder="")
    for path in paths:
        if not resources.tree.is_file(located := resources.locate(path)):
            raise resources.tree.missing(located)
        ((target, content_id),) = resources.tree.content_ids(located).items()
        resources.parsed.add(target)
        yield _CaseFile(located, sheet, content_id, resources.beside(path))


def _shared_checks(written: SuiteFile, resources: TreeResources, file: str) -> dict[str, LoadedCheck]:
    """Those that the suite declares, then those that a case's field implies."""
    checks: dict[str, LoadedCheck] = {}
    errors = []
    for entry in written.checks:
        try:
            loaded = load_check(entry, resources, file)
            if checks.setdefault(loaded.name, loaded) is not loaded:
                raise DefinitionError(f"two checks are named '{loaded.name}'", where=loaded.where, fix="Rename one.")
        except DefinitionError as error:
            errors.append(error)
    if errors:
        raise all_of(errors)
    for field, implied in IMPLIED_BY_FIELD.items():
        loaded = checks.setdefault(field, load_check({"name": field, "type": implied}, resources, file))
        if loaded.check.type != implied:
            what = f"'{field}' is the metric of the case field of that name"
            raise DefinitionError(what, where=loaded.where, fix="Rename it.")
    return checks


def _reaches(loaded: LoadedCheck, parts: CaseParts, seen: Mapping[str, Any]) -> bool:
    # Selection comes first: a check must not object to the key of a case that it leaves alone.
    return (not loaded.check.where or parts.matches(loaded.check.where)) and loaded.check.covers(seen)


class _SuiteBuilder:
    def __init__(self, written: SuiteFile, resources: TreeResources, path: str) -> None:
        self.written, self.resources, self.path = written, resources, path
        self.shared = _shared_checks(written, resources, resources.tree.name(path))
        self.declared = list(self.shared.values())[: len(written.checks)]
        self.implied = list(self.shared.values())[len(written.checks) :]
        self.reader = CaseReader(written, [name for loaded in self.declared for name in loaded.check.where])
        self.files = [
            file for entry in written.cases if isinstance(entry, str) for file in _case_files(entry, resources, path)
        ]
        self.file_versions: set[str] = set()
        self.names_files = False
        self.own_instruments: dict[str, Instrument] = {}
        self._own_cache: dict[tuple[str, bytes], LoadedCheck] = {}
        # Cases share these where they are equal, which saves memory and hashing.
        self._metric_sets: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._label_sets: dict[bytes, dict[str, Any]] = {}

    def ingredients(self) -> list[Any]:
        """All that decides the suite beside its own file, unless cases name files or have checks of their own."""
        files = [(file.path, file.sheet, file.content_id) for file in self.files]
        instruments = [loaded.instrument.model_dump(mode="json") for loaded in self.shared.values()]
        return [self.path, files, instruments]

    def _named_files(self, resources: TreeResources, entry: str, *, of_cases: bool = False) -> list[NamedFile]:
        """The files that a case file names: beside it or, as promptfoo has it, beside the suite."""
        self.names_files = True
        path = entry.removeprefix("file://")
        base = self.resources if self.resources.exists(path) and not resources.exists(path) else resources
        if not of_cases:
            # The system may read a variable's file too, such as a page of its knowledge base, so it stays an input.
            base = replace(base, parsed=base.hashed)
        return [NamedFile(f.path, f.sheet, base.tree.read(f.path)) for f in _case_files(entry, base, self.path)]

    def _rows(self) -> Iterator[tuple[Row, TreeResources]]:
        for entry in self.written.cases:
            if not isinstance(entry, str):
                yield checked_row(entry, position(self.path, entry)), self.resources
        for file in self.files:
            data, find = self.resources.tree.read(file.path), partial(self._named_files, file.resources, of_cases=True)
            opened = open_cases(data, file.path, self.reader.columns.marks, file.sheet, find)
            self.file_versions.add(opened.version)
            yield from ((row, file.resources) for row in opened.rows)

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

    def _case(self, row: Row, resources: TreeResources) -> tuple[Case, dict[str, LoadedCheck]] | None:
        fields = with_files(row[0], partial(self._named_files, resources)) if is_promptfoo(row[0]) else row[0]
        parts = self.reader.split(fields)
        own = self._own_checks(parts, resources, row[1]) if "checks" in parts.key else {}
        if self.written.where and not parts.matches(self.written.where):
            return None
        seen = {"id": parts.id, **parts.stimulus, **parts.key}
        checks = [*self.declared, *(loaded for loaded in self.implied if loaded.name in seen), *own.values()]
        metrics = tuple(sorted([loaded.name for loaded in checks if _reaches(loaded, parts, seen)]))
        if own and (idle := own.keys() - metrics):
            raise DefinitionError(
                f"its own check '{min(idle)}' does not apply to this case",
                fix="Give the check a `value`, or the case the field that it reads.",
            )
        if not metrics:
            raise DefinitionError(
                f"no check applies to this case (its fields: {', '.join(row[0])})",
                fix="Give it the field that a check reads, such as `expected` or `must_contain`, or add a check "
                "to the suite. Name a column for a field with: fields: {expected: COLUMN}",
            )
        own_hashes = {"checks": {name: check.instrument.hash for name, check in own.items()}} if own else {}
        case = Case(
            id=parts.id,
            stimulus_hash=part_hash(parts.stimulus),
            key_hash=part_hash(parts.key | own_hashes),
            labels=self._label_sets.setdefault(pickle.dumps(parts.labels), parts.labels),
            metrics=self._metric_sets.setdefault(metrics, metrics),
            stimulus=parts.stimulus,
            key=parts.key,
            where=row[1],
        )
        return case, own

    def _selected(self) -> Iterator[tuple[Case, dict[str, LoadedCheck]]]:
        errors: list[DefinitionError] = []
        try:
            for row, resources in self._rows():
                try:
                    if entry := self._case(row, resources):
                        yield entry
                except DefinitionError as error:
                    error.where = error.where or row[1]
                    errors.append(error)
                    if len(errors) > MOST_ERRORS:
                        break
        except DefinitionError as unreadable:
            errors += unreadable.each()
        if errors:
            raise all_of(alike_once(errors))

    def _read_cases(self) -> tuple[dict[str, Case], dict[str, dict[str, LoadedCheck]]]:
        cases: dict[str, Case] = {}
        own_checks = {}
        for case, own in _with_ids(self._selected()):
            if cases.setdefault(case.id, case) is not case:
                what = f"the id '{case.id}' is also used at {cases[case.id].where}"
                raise DefinitionError(what, where=case.where, fix="Give each case its own id.")
            if own:
                own_checks[case.id] = own
        if not cases:
            selection = f" with {describe_where(self.written.where)}" if self.written.where else ""
            raise DefinitionError(f"the suite has no cases{selection}", fix="Add at least one case.")
        self.reader.columns.refuse_unseen()
        return cases, own_checks

    def _refuse_idle_checks(self, cases: Iterable[Case]) -> None:
        used = set().union(*{case.metrics for case in cases})
        # A selection from shared cases may rightly leave a check idle.
        if not self.written.where and (idle := [check for check in self.declared if check.name not in used]):
            raise DefinitionError(
                f"the check '{idle[0].name}' applies to no case",
                where=idle[0].where,
                fix="Correct its `where`, give it a `value`, or give cases the field that it reads.",
            )

    def splits(self, name: str, system: str) -> Iterator[LoadedSuite]:
        written, tree = self.written, self.resources.tree
        try:
            cases, own_checks = self._read_cases()
        except DefinitionError as error:
            # Trees share cases, so only an error says which tree it is in.
            for mistake in (error, *error.others):
                mistake.where = mistake.where and tree.name(mistake.where.removeprefix(tree.prefix))
            raise
        self._refuse_idle_checks(cases.values())
        instruments = {metric: check.instrument for metric, check in self.shared.items()} | self.own_instruments
        for holdout in (False, True):
            if chosen := {case.id: case for case in cases.values() if case.holdout == holdout}:
                metrics = set().union(*{case.metrics for case in chosen.values()})
                suite = Suite(
                    name=name,
                    hash="",
                    instruments={metric: item for metric, item in instruments.items() if metric in metrics},
                    cases=chosen,
                    version=written.version or "+".join(sorted(self.file_versions - {""})),
                    owners=written.owner,
                    repeats=written.repeats,
                    repeat_where=written.repeat_where,
                    cluster=written.cluster,
                    slices=written.slices,
                    holdout=holdout,
                    stage=written.stage,
                    settings={metric: check.check.settings() for metric, check in self.shared.items()},
                )
                own = {case: checks for case, checks in own_checks.items() if case in chosen}
                yield self.loaded(replace(suite, hash=suite_hash(suite)), system, own)

    def loaded(self, suite: Suite, system: str, own: Mapping[str, Mapping[str, LoadedCheck]]) -> LoadedSuite:
        shared = {metric: check for metric, check in self.shared.items() if metric in suite.instruments}
        return LoadedSuite(suite, system, shared, own, self.resources)


def _with_ids(cases: Iterable[tuple[Case, dict[str, LoadedCheck]]]) -> Iterator[tuple[Case, dict[str, LoadedCheck]]]:
    """Derive missing ids from the stimulus, numbering twins in an order that the file's own does not affect."""
    unnamed = defaultdict(list)
    for entry in cases:
        if entry[0].id:
            yield entry
        else:
            unnamed[short(entry[0].stimulus_hash)].append(entry)
    for derived, twins in unnamed.items():
        if len(twins) > 1:
            twins.sort(key=lambda entry: (entry[0].key_hash, labels_hash(entry[0].labels)))
        for number, (case, own) in enumerate(twins, start=1):
            yield replace(case, id=derived if number == 1 else f"{derived}-{number}"), own


def _system_name(written: SuiteFile, resources: TreeResources) -> str:
    systems = resources.config.systems
    name = written.system or (next(iter(systems)) if len(systems) == 1 else "")
    if name not in systems:
        what = f"the config has no system '{name}'" if name else "the suite names no `system`"
        raise DefinitionError(what, fix=suggest(name, systems))
    return name


def load_suite(name: str, path: str, resources: TreeResources) -> dict[bool, LoadedSuite]:
    """The ordinary cases and the held-out ones as a suite each, keyed by `holdout`. An empty split is left out."""
    file, text = resources.name(path), resources.read(path)
    document = parse_yaml(decode(text, file), file)
    written = validate(SuiteFile, document, file)
    with located_at(position(file, document, ["system"])):
        system = _system_name(written, resources)
    with located_at(position(file, document, ["cases"])):
        builder = _SuiteBuilder(written, resources, resources.locate(path))
        key = digest([digest_bytes(text), builder.ingredients()])
        if known := _IN_MEMORY.get(key):
            reused = _Splits((holdout, builder.loaded(split.suite, system, {})) for holdout, split in known.items())
            reused.parsed = known
            return reused
        splits = _Splits((split.suite.holdout, split) for split in builder.splits(name, system))
    if not (builder.own_instruments or builder.names_files):
        _IN_MEMORY[key] = splits
    return splits
