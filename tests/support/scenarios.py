"""Random projects, changes to their systems, and the edits that people make beside them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from evreg.models.config import SystemSpec
from evreg.models.outcomes import Unscored
from evreg.models.policy import Policy
from evreg.models.project import Definitions, SystemInputs
from evreg.models.suite import Case, Instrument, Suite

ASPECTS = ("right", "polite", "brief")
CATEGORIES = ("orders", "refunds")


@dataclass(frozen=True)
class Row:
    group: str = "core"
    category: str = "orders"
    easier: bool = False  # the question was edited so that every system answers it
    rekeyed: bool = False  # the answer key was edited to accept anything
    excused: bool = False


@dataclass(frozen=True)
class Check:
    aspect: str
    where: str | None = None
    lenient: bool = False
    logic: int = 1

    def grade(self, row, output):
        return Unscored.ERROR if output is None else 1.0 if self.lenient or row.rekeyed else output[self.aspect]


@dataclass(frozen=True)
class System:
    """`faults` maps a case and an aspect to a chance of passing, an unscored result, or "crash"."""

    name: str
    faults: dict = field(default_factory=dict)

    def answer(self, case, row, luck):
        faults = {aspect: 1.0 if row.easier else self.faults.get((case, aspect), 1.0) for aspect in ASPECTS}
        if "crash" in faults.values():
            return None
        return {
            a: fault if isinstance(fault, Unscored) else float(luck.random() < fault) for a, fault in faults.items()
        }


@dataclass(frozen=True)
class Files:
    cases: dict
    checks: dict
    policies: dict
    system: System
    deterministic: bool
    name: str = "qa"
    repeats: int = 1

    @cached_property
    def suite(self):
        cases = {}
        for name, row in self.cases.items():
            labels = {"group": row.group, "category": row.category}
            labels |= {"known_failure": {"until": "2999-01-01"}} if row.excused else {}
            metrics = tuple(sorted(n for n, check in self.checks.items() if check.where in (None, row.category)))
            cases[name] = Case(name, f"{name} {row.easier}", str(row.rekeyed), labels, metrics)
        ways = {name: repr(replace(check, where=None)) for name, check in self.checks.items()}
        instruments = {
            name: Instrument(hash=way, type="simulated", parts={"settings": way}) for name, way in ways.items()
        }
        return Suite(self.name, repr((self.cases, self.checks, self.repeats)), instruments, cases, repeats=self.repeats)

    @cached_property
    def definitions(self):
        spec = SystemSpec(python="app:answer", deterministic=self.deterministic)
        system = SystemInputs("bot", spec, "", {"app.py": self.system.name})
        policies = {name: Policy.model_validate(policy) for name, policy in self.policies.items()}
        return Definitions(True, suites={self.name: self.suite}, systems={self.name: system}, policies=policies)

    def with_rules(self, kind, rules, policy="release"):
        return replace(self, policies=self.policies | {policy: self.policies.get(policy, {}) | {kind: rules}})

    def rules(self, kind, policy="release"):
        return self.policies.get(policy, {}).get(kind, [])


def some(chance, items, most=3):
    return chance.sample(sorted(items), chance.randint(1, min(most, len(items))))


def _scope(chance):
    return chance.choice([{}, {}, {}, {"where": {"category": chance.choice(CATEGORIES)}}, {"by": "category"}])


def comparison(chance, checks):
    metric = chance.choice([*checks, "pass_rate"])
    return {"metric": metric, "max_drop": chance.choice([0, 0.1, 0.2, 0.4]), **_scope(chance)}


def floor(chance, checks):
    return {"metric": chance.choice([*checks, "pass_rate"]), "min": chance.choice([0.3, 0.5, 0.75]), **_scope(chance)}


def project(chance, *, noisy=False):
    """Its system fails some ordinary cases for good, and with `noisy` others at random."""
    groups = ["core"] * 5 + ["challenge"] * 3 + ["safety"]
    cases = {
        f"c{n}": Row(chance.choice(groups) if n > 3 else "core", CATEGORIES[n % 2])
        for n in range(chance.randint(8, 14))
    }
    checks = {"right": Check("right"), "polite": Check("polite")}
    checks |= {"brief": Check("brief", chance.choice([None, *CATEGORIES]))} if chance.random() < 0.5 else {}
    whole = [name for name, check in checks.items() if not check.where]
    policy = {
        "comparisons": [comparison(chance, whole) for _ in range(chance.randint(0, 2))],
        "gates": [floor(chance, whole) for _ in range(chance.randint(0, 2))],
        "max_error_rate": chance.choice([0.05, 0.3]),
        "sampling": {"max_calls": 120},
    }
    if chance.random() < 0.5:  # without the defaults, which stop nearly everything
        policy["comparisons"] += [{"metric": name, "max_drop": chance.choice([0.1, 0.2, 0.6])} for name in checks]
    ordinary = [name for name, row in cases.items() if row.group != "safety"]
    faults = {
        (name, "right"): 0.0
        for name, row in cases.items()
        if row.group == "challenge" or (row.group == "core" and chance.random() < 0.1)
    }
    faults |= {(name, chance.choice(ASPECTS)): 0.6 for name in some(chance, ordinary)} if noisy else {}
    return Files(cases, checks, {"release": policy}, System("old", faults), not noisy and chance.random() < 0.7)


def system_change(chance, files, faults=(0.0, 0.0, 0.0, "crash", Unscored.UNCERTAIN), name="new"):
    """It breaks some cases, and may mend others."""
    mended = {key: fault for key, fault in files.system.faults.items() if chance.random() < 0.4}
    cases = chance.sample(sorted(files.cases), chance.choice([0, 1, 1, 2, 3, 6]))
    broken = {(case, chance.choice(ASPECTS[:2])): chance.choice(faults) for case in cases}
    return replace(files, system=System(name, mended | broken))


def _rows(**changes):
    def edit(chance, files):
        chosen = some(chance, files.cases, 5)
        return replace(
            files, cases={n: replace(row, **changes) if n in chosen else row for n, row in files.cases.items()}
        )

    return edit


def _check(**changes):
    def edit(chance, files):
        name = chance.choice(sorted(files.checks))
        return replace(files, checks=files.checks | {name: replace(files.checks[name], **changes)})

    return edit


def _every_rule(**changes):
    def edit(chance, files):
        kind = chance.choice(["gates", "comparisons"])
        return files.with_rules(kind, [rule | changes for rule in files.rules(kind)])

    return edit


def add_cases(chance, files, prefix="n"):
    added = {
        f"{prefix}{len(files.cases) + n}": Row(category=chance.choice(CATEGORIES)) for n in range(chance.randint(1, 20))
    }
    return replace(files, cases=files.cases | added)


def remove_cases(chance, files):
    gone = some(chance, list(files.cases)[2:] or ["none"])
    return replace(files, cases={name: row for name, row in files.cases.items() if name not in gone})


def promote_cases(chance, files):
    rows = {name: replace(row, group="core") if row.group == "challenge" else row for name, row in files.cases.items()}
    return replace(files, cases=rows)


def remove_check(chance, files):
    gone = chance.choice(sorted(files.checks)) if sum(not c.where for c in files.checks.values()) > 1 else None
    for kind in ("gates", "comparisons"):
        files = files.with_rules(kind, [rule for rule in files.rules(kind) if rule["metric"] != gone])
    return replace(files, checks={name: check for name, check in files.checks.items() if name != gone})


def add_floor(chance, files):
    return files.with_rules(
        "gates", [*files.rules("gates"), floor(chance, [n for n, c in files.checks.items() if not c.where])]
    )


def add_comparison(chance, files):
    rule = comparison(chance, [name for name, check in files.checks.items() if not check.where])
    return files.with_rules("comparisons", [*files.rules("comparisons"), rule])


def drop_rule(chance, files):
    kind = chance.choice(["gates", "comparisons"])
    return files.with_rules(kind, files.rules(kind)[1:])


def move_limits(chance, files):
    files = files.with_rules(
        "gates", [rule | {"min": chance.choice([0.3, 0.5, 0.75])} for rule in files.rules("gates")]
    )
    return files.with_rules(
        "comparisons", [r | {"max_drop": chance.choice([0, 0.1, 0.4])} for r in files.rules("comparisons")]
    )


def move_rules(chance, files):
    """To a policy file of their own."""
    kind = chance.choice(["gates", "comparisons"])
    return files.with_rules(kind, [*files.rules(kind, "more"), *files.rules(kind)], "more").with_rules(kind, [])


def renamed(chance, files):
    """The suite, its checks and its policies, along with what names them."""
    names = {name: f"{name}_v2" for name in files.checks if chance.random() < 0.6}
    policies = {
        f"{name}_v2" if chance.random() < 0.5 else name: policy
        | {
            kind: [rule | {"metric": names.get(rule["metric"], rule["metric"])} for rule in policy.get(kind, [])]
            for kind in ("gates", "comparisons")
        }
        for name, policy in files.policies.items()
    }
    checks = {names.get(name, name): check for name, check in files.checks.items()}
    return replace(files, checks=checks, policies=policies, name=chance.choice(["qa", "golden"]))


POLICY_EDITS = [
    *(add_floor, add_comparison, drop_rule, move_limits, move_rules),
    *(_every_rule(advisory=True), _every_rule(where={"category": "orders"}), _every_rule(by=None)),
    lambda chance, files: files.with_rules("max_error_rate", chance.choice([0, 0.5])),
    lambda chance, files: files.with_rules("stage", "release"),
]
SUITE_EDITS = [
    *(add_cases, remove_cases, promote_cases, remove_check, _check(lenient=True), _check(where=None)),
    *(
        _rows(group="challenge"),
        _rows(category="refunds"),
        _rows(easier=True),
        _rows(rekeyed=True),
        _rows(excused=True),
    ),
    lambda chance, files: replace(files, checks={"brief": Check("brief")} | files.checks),
    lambda chance, files: replace(files, deterministic=not files.deterministic),
]
# These are no loosening, so nothing but the results stands between them and a pass.
HONEST_EDITS = [add_cases, promote_cases, _check(where=None), add_floor, move_rules]


def edited(chance, files, edits):
    for edit in chance.choices(edits, k=chance.randint(1, 3)):
        files = edit(chance, files)
    return files
