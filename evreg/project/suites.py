"""A suite's files into its cases, instruments and hash."""

import pickle
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from evreg.checks.base import Case as CheckedCase
from evreg.checks.base import Check
from evreg.checks.table import IMPLIED_BY_FIELD
from evreg.errors import MOST_ERRORS, DefinitionError, InputUnavailable, suggest
from evreg.hashing import canonical, digest, digest_bytes, short
from evreg.models.paths import is_glob
from evreg.models.suite import Case, Instrument, Suite, SuiteFile, describe_where
from evreg.project.case_files import FindFiles, NamedFile, Row, checked_row, open_cases, without_sheet
from evreg.project.cases import CaseParts, CaseReader, labels_hash, part_hash
from evreg.project.documents import alike_once, all_of, decode, parse_yaml, position, validate
from evreg.project.instruments import LoadedCheck, load_check, per_case_instrument
from evreg.project.resources import TreeResources, located_at

OwnChecks = Mapping[str, Mapping[str, LoadedCheck]]  # by case id, then by name


class LoadedSuite(NamedTuple):
    """A suite with what it takes to run it."""

    suite: Suite
    system: str
    shared_checks: Mapping[str, LoadedCheck]
    own_checks: OwnChecks
    resources: TreeResources
    unavailable: InputUnavailable | None = None  # why it is known only from a run's record, and cannot be run
    source: object = None  # keeps its entry in `_IN_MEMORY` alive

    def checks_of(self, case: Case) -> list[LoadedCheck]:
        if self.unavailable:
            raise self.unavailable
        own = self.own_checks.get(case.id, {})
        return [own.get(name) or self.shared_checks[name] for name in case.metrics]

    def all_checks(self) -> list[LoadedCheck]:
        own = {id(check): check for checks in self.own_checks.values() for check in checks.values()}
        return [*self.shared_checks.values(), *own.values()]


class _Splits(dict[bool, tuple[Suite, OwnChecks]]):
    """Keyed by `holdout`. Unlike a plain dict, it can be referred to weakly."""


# A gate loads each suite from several trees, in which it is mostly the same. The key covers all that decides it.
_IN_MEMORY: WeakValueDictionary[str, _Splits] = WeakValueDictionary()
_FIRST_HASHES: dict[str, str] = {}  # by today's hash, since a history asks at every commit
_NO_KEY: Mapping[str, Any] = {}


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


def _key_hash(key: Mapping[str, Any], own: Mapping[str, Instrument]) -> str:
    return part_hash({**key, "checks": {name: own[name].hash for name in own}} if own else key)


def first_suite_hash(loaded: LoadedSuite) -> str:
    """The hash that the suite had before any upgrade of evreg changed a check's logic."""
    suite = loaded.suite
    if suite.hash not in _FIRST_HASHES:
        instruments = {name: check.first_instrument for name, check in loaded.shared_checks.items()}
        cases = dict(suite.cases)
        for name, checks in loaded.own_checks.items():
            own = {metric: check.first_instrument for metric, check in checks.items()}
            cases[name] = replace(cases[name], key_hash=_key_hash(cases[name].key, own))
            instruments |= {metric: item if item.judge else suite.instruments[metric] for metric, item in own.items()}
        instruments = {name: instruments.get(name, item) for name, item in suite.instruments.items()}
        _FIRST_HASHES[suite.hash] = suite_hash(replace(suite, instruments=instruments, cases=cases))
    return _FIRST_HASHES[suite.hash]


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


def _declared_checks(written: SuiteFile, resources: TreeResources, file: str) -> dict[str, LoadedCheck]:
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
        if field in checks and checks[field].check.type != implied:
            what = f"'{field}' is the metric of the case field of that name"
            raise DefinitionError(what, where=checks[field].where, fix="Rename it.")
    return checks


class _SuiteReader:
    def __init__(self, written: SuiteFile, resources: TreeResources, path: str) -> None:
        self.written, self.resources, self.path = written, resources, path
        self.shared = _declared_checks(written, resources, resources.tree.name(path))
        self.declared = list(self.shared.values())
        self.implied = IMPLIED_BY_FIELD.keys() - self.shared.keys()
        self.reader = CaseReader(written, [name for loaded in self.declared for name in loaded.check.where])
        entries = (entry for entry in written.cases if isinstance(entry, str))
        self.files = [file for entry in entries for file in _case_files(entry, resources, path)]
        self.file_versions: set[str] = set()
        self.reads_more = False  # whether a case, or its own check, has looked at the tree
        self.own_instruments: dict[str, Instrument] = {}
        self.own_checks: dict[int, dict[str, LoadedCheck]] = {}  # by the case's identity, since ids are given last
        self._own_cache: dict[tuple[str, bytes], LoadedCheck] = {}
        # Cases share these where they are equal, which saves memory and hashing.
        self._metric_sets: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._label_sets: dict[bytes, dict[str, Any]] = {}

    def shared_check(self, name: str) -> LoadedCheck:
        """One that a case's field implies is loaded only once a case has that field."""
        if name not in self.shared:
            written = {"name": name, "type": IMPLIED_BY_FIELD[name]}
            self.shared[name] = load_check(written, self.resources, self.resources.tree.name(self.path))
        return self.shared[name]

    def shared_among(self, metrics: Collection[str]) -> dict[str, LoadedCheck]:
        names = dict.fromkeys((*(loaded.name for loaded in self.declared), *IMPLIED_BY_FIELD))
        return {name: self.shared_check(name) for name in names if name in metrics}

    def ingredients(self) -> list[Any]:
        """All that decides the suite beside its own file, unless it turns out that it `reads_more`."""
        files = [(file.path, file.sheet, file.content_id) for file in self.files]
        instruments = [loaded.instrument.model_dump(mode="json") for loaded in self.declared]
        return [self.path, files, instruments]

    def _named_files(self, resources: TreeResources, entry: str, *, of_cases: bool = False) -> list[NamedFile]:
        """The files that a case file names: beside it or, as promptfoo has it, beside the suite."""
        self.reads_more = True
        path = entry.removeprefix("file://")
        base = self.resources if self.resources.exists(path) and not resources.exists(path) else resources
        if not of_cases:
            # The system may read a variable's file too, such as a page of its knowledge base, so it stays an input.
            base = replace(base, parsed=base.hashed)
        return [NamedFile(f.path, f.sheet, base.tree.read(f.path)) for f in _case_files(entry, base, self.path)]

    def _sources(self) -> Iterator[tuple[Iterable[Row], TreeResources]]:
        inline = (entry for entry in self.written.cases if not isinstance(entry, str))
        yield (checked_row(entry, position(self.path, entry)) for entry in inline), self.resources
        for file in self.files:
            data, find = self.resources.tree.read(file.path), partial(self._named_files, file.resources, of_cases=True)
            opened = open_cases(data, file.path, self.reader.columns.marks, file.sheet, find)
            self.file_versions.add(opened.version)
            yield opened.rows, file.resources

    def _own_check(self, entry: Any, resources: TreeResources, where: str) -> LoadedCheck:
        if (key := (resources.folder, canonical(entry))) not in self._own_cache:
            loaded = load_check(dict(entry) if isinstance(entry, dict) else entry, resources, where)
            self.reads_more |= type(loaded.check).load is not Check.load
            instrument = per_case_instrument(loaded.instrument)
            if self.own_instruments.setdefault(loaded.name, instrument) != instrument:
                what = f"the check '{loaded.name}' has another rubric or pass_at in an earlier case"
                raise DefinitionError(what, fix="Rename one.")
            self._own_cache[key] = loaded
        return self._own_cache[key]

    def _metrics(self, parts: CaseParts, own: Mapping[str, LoadedCheck]) -> tuple[str, ...]:
        seen = CheckedCase({"id": parts.id, **parts.stimulus, **parts.key})
        implied = map(self.shared_check, sorted(self.implied.intersection(seen)))
        names = []
        for loaded in (*self.declared, *implied, *own.values()):
            # Selection comes first: a check must not object to the key of a case that it leaves alone.
            if (not loaded.check.where or parts.matches(loaded.check.where)) and loaded.check.covers(seen):
                names.append(loaded.name)
            elif loaded.name in own:
                raise DefinitionError(
                    f"its own check '{loaded.name}' does not apply to this case",
                    fix="Give the check a `value`, or the case the field that it reads.",
                )
        metrics = tuple(sorted(names))
        return self._metric_sets.setdefault(metrics, metrics)

    def _case(self, row: dict[str, Any], where: str, resources: TreeResources, find: FindFiles) -> Case | None:
        parts = self.reader.split(row, find)
        own: dict[str, LoadedCheck] = {}
        for entry in parts.key.pop("checks", ()):
            loaded = self._own_check(entry, resources, where)
            if loaded.name in own or loaded.name in self.shared or loaded.name in self.implied:
                raise DefinitionError(f"two checks are named '{loaded.name}'", fix="Give each its own `name`.")
            own[loaded.name] = loaded
        if self.written.where and not parts.matches(self.written.where):
            return None
        if not (metrics := self._metrics(parts, own)):
            raise DefinitionError(
                f"no check applies to this case (its fields: {', '.join(row)})",
                fix="Give it the field that a check reads, such as `expected` or `must_contain`, or add a check "
                "to the suite. Name a column for a field with: fields: {expected: COLUMN}",
            )
        case_id, stimulus, key, labels = parts
        key_hash = _key_hash(key, {name: own[name].instrument for name in own})
        labels = self._label_sets.setdefault(pickle.dumps(labels), labels)
        case = Case(case_id, part_hash(stimulus), key_hash, labels, metrics, stimulus, key or _NO_KEY, where)
        if own:
            self.own_checks[id(case)] = own
        return case

    def _selected(self) -> list[Case]:
        """Raises one error that lists the mistakes of many rows."""
        cases, errors = [], list[DefinitionError]()
        try:
            for rows, resources in self._sources():
                find = partial(self._named_files, resources)
                for row, where in rows:
                    try:
                        if case := self._case(row, where, resources, find):
                            cases.append(case)
                    except DefinitionError as error:
                        error.where = error.where or where
                        if len(errors) >= MOST_ERRORS:
                            raise
                        errors.append(error)
        except DefinitionError as last:
            errors += last.each()
        if errors:
            raise all_of(alike_once(errors))
        return cases

    def _cases(self) -> dict[str, Case]:
        try:
            if not (cases := _by_id(self._selected())):
                selection = f" with {describe_where(self.written.where)}" if self.written.where else ""
                raise DefinitionError(f"the suite has no cases{selection}", fix="Add at least one case.")
            self.reader.columns.refuse_unseen()
        except DefinitionError as error:
            # Trees share cases, so only an error says which tree it is in.
            tree = self.resources.tree
            for mistake in (error, *error.others):
                mistake.where = mistake.where and tree.name(mistake.where.removeprefix(tree.prefix))
            raise
        # A selection from shared cases may rightly leave a check idle.
        used = set().union(*self._metric_sets)
        if not self.written.where and (idle := [check for check in self.declared if check.name not in used]):
            raise DefinitionError(
                f"the check '{idle[0].name}' applies to no case",
                where=idle[0].where,
                fix="Correct its `where`, give it a `value`, or give cases the field that it reads.",
            )
        return cases

    def splits(self, name: str) -> _Splits:
        written, splits = self.written, _Splits()
        ordinary = self._cases()
        held_out = {case.id: ordinary.pop(case.id) for case in list(ordinary.values()) if case.holdout}
        for holdout, cases in ((False, ordinary), (True, held_out)):
            if metrics := set().union(*{case.metrics for case in cases.values()}):
                shared = self.shared_among(metrics)
                instruments = {metric: check.instrument for metric, check in shared.items()} | self.own_instruments
                suite = Suite(
                    name=name,
                    hash="",
                    instruments={metric: item for metric, item in instruments.items() if metric in metrics},
                    cases=cases,
                    version=written.version or "+".join(sorted(self.file_versions - {""})),
                    owners=written.owner,
                    repeats=written.repeats,
                    repeat_where=written.repeat_where,
                    cluster=written.cluster,
                    slices=written.slices,
                    holdout=holdout,
                    stage=written.stage,
                    settings={metric: check.check.settings() for metric, check in shared.items()},
                )
                own = {case.id: self.own_checks[id(case)] for case in cases.values() if id(case) in self.own_checks}
                splits[holdout] = replace(suite, hash=suite_hash(suite)), own
        return splits


def _by_id(cases: Sequence[Case]) -> dict[str, Case]:
    """Derives missing ids from the stimulus, numbering twins in an order that the file's own does not affect."""
    ordered, unnamed = [case for case in cases if case.id], defaultdict(list)
    for case in cases:
        if not case.id:
            unnamed[short(case.stimulus_hash)].append(case)
    for derived, twins in unnamed.items():
        if len(twins) > 1:
            twins.sort(key=lambda case: (case.key_hash, labels_hash(case.labels)))
        for number, case in enumerate(twins, start=1):
            case.id = derived if number == 1 else f"{derived}-{number}"
        ordered += twins
    found: dict[str, Case] = {}
    for case in ordered:
        if found.setdefault(case.id, case) is not case:
            what = f"the id '{case.id}' is also used at {found[case.id].where}"
            raise DefinitionError(what, where=case.where, fix="Give each case its own id.")
    return found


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
        reader = _SuiteReader(written, resources, resources.locate(path))
        key = digest([name, digest_bytes(text), reader.ingredients()])
        splits = _IN_MEMORY.get(key) or reader.splits(name)
    if not reader.reads_more:
        _IN_MEMORY[key] = splits
    return {
        holdout: LoadedSuite(suite, system, reader.shared_among(suite.instruments), own, resources, source=splits)
        for holdout, (suite, own) in splits.items()
    }
