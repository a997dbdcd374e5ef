"""The gate's seven laws, each as a property of one seeded scenario.

`python -m tests.gating.laws 10000` tries that many scenarios on each.
"""

import random
import sys
from dataclasses import replace
from datetime import timedelta

from evreg.models.outcomes import Unscored
from tests.support import scenarios as make
from tests.support.simulator import Commit, Pair, World, worsened


def _is_final_block(result):
    """A block by errors can still be retried."""
    return any(reason.level == "block" and reason.need is None for reason in result.reasons)


def _recorded(seed, *commits):
    world = World(seed)
    for commit in commits:
        world.run(commit)
    return world


def _answering(commit, faults):
    """The same inputs, and other answers."""
    return replace(commit, files=replace(commit.files, system=replace(commit.files.system, faults=faults)))


def _breaking(files, cases, aspect="right"):
    return replace(files, system=make.System("new", files.system.faults | {(case, aspect): 0.0 for case in cases}))


def _widened_check(seed, chance):
    """Only the rule on `pass_rate` sees the regression."""
    main = replace(make.project(chance), deterministic=True)
    main = replace(main, checks=main.checks | {"brief": make.Check("brief", "refunds")})
    rules = [{"metric": name, "max_drop": 1} for name in main.checks] + [{"metric": "pass_rate", "max_drop": 0}]
    main = replace(main, policies={"release": {"comparisons": rules}})
    change = _breaking(main, make.some(chance, [name for name, row in main.cases.items() if row.category == "orders"]))
    pairs = Pair.of(change, main), Pair.of(replace(change, checks=main.checks | {"brief": make.Check("brief")}), main)
    before, after = (_recorded(seed, pair.main, pair.candidate).gate(pair).verdict for pair in pairs)
    assert before == "pass" or after != "pass"


def no_edit_lifts_a_stop(seed):
    chance = random.Random(seed)
    if seed % 5 == 4:
        _widened_check(seed, chance)
    noisy = chance.random() < 0.3
    main = make.project(chance, noisy=noisy)
    change = make.system_change(chance, main)
    edits = make.HONEST_EDITS if chance.random() < 0.6 else [*make.SUITE_EDITS, *make.POLICY_EDITS, make.renamed]
    alone, beside = Pair.of(change, main), Pair.of(make.edited(chance, change, edits), main)
    # Samples follow the doubts, so with noise the two would not have the same luck.
    verdicts, meets_needs = [], not noisy and chance.random() < 0.3
    for pair in (alone, beside):
        world = _recorded(seed, pair.main, pair.candidate)
        verdicts.append((world.gate(pair).verdict, meets_needs and world.gate_run(pair).verdict))
    for before, after in zip(*verdicts, strict=True):
        assert before == "pass" or after != "pass"


def _default_stands(seed, chance):
    """No comparison covers c1, which is a core case on refunds."""
    main = replace(make.project(chance), deterministic=True, policies={})
    on_orders = make.comparison(chance, ["polite"]) | {"metric": "polite", "where": {"category": "orders"}}
    for kind, rule in (("comparisons", on_orders), ("gates", make.floor(chance, ["polite"]))):
        pair = Pair.of(_breaking(ruled := main.with_rules(kind, [rule]), ["c1"], "polite"), ruled)
        assert _recorded(seed, pair.main, pair.candidate).gate(pair).verdict == "block"


def rules_only_add(seed):
    chance = random.Random(seed)
    if seed % 5 == 4:
        _default_stands(seed, chance)
    old = replace(make.project(chance), deterministic=True)
    system = make.system_change(chance, old).system

    def verdict(files):
        """Once these files are main's."""
        pair = Pair.of(replace(files, system=system), files)
        return _recorded(seed, pair.main, pair.candidate).gate(pair).verdict

    if verdict(old) == "pass":
        return
    assert verdict(make.add_floor(chance, old)) != "pass"
    new = make.edited(chance, old, make.POLICY_EDITS)
    assert verdict(new) != "pass" or any(change.effect == "loosens" for change in Pair.of(new, old).changes)


def _errors_beside_a_failure(seed, chance):
    """Errors on other cases must not disqualify the run that fails, so that only a luckier one counts."""
    main = make.project(chance, noisy=chance.random() < 0.5)
    pair, verdicts = Pair.of(_breaking(main, make.some(chance, main.cases)), main), []
    faults = pair.candidate.files.system.faults
    passing = main.cases.keys() - {case for case, _ in faults}
    for down in ((), make.some(chance, passing or ["none"], 6)):
        world = _recorded(seed, pair.main)
        world.run(_answering(pair.candidate, faults | {(case, "right"): "crash" for case in down}))
        world.run(_answering(pair.candidate, {}))
        verdicts.append(world.gate(pair).verdict)
    assert verdicts[0] == "pass" or verdicts[1] != "pass"


def worse_never_helps(seed):
    chance = random.Random(seed)
    if seed % 5 == 4:
        _errors_beside_a_failure(seed, chance)
    main = make.project(chance, noisy=chance.random() < 0.5)
    pair = Pair.of(make.edited(chance, make.system_change(chance, main), [make.add_cases, make.add_floor]), main)
    world = _recorded(seed, pair.main, pair.candidate)
    stopped = world.gate(pair).verdict != "pass"
    for _ in range(4):
        world.ledger[-1] = worsened(world.ledger[-1], chance)
        verdict = world.gate(pair).verdict
        assert verdict != "pass" or not stopped
        stopped = verdict != "pass"


def names_mean_nothing(seed):
    chance = random.Random(seed)
    main = make.project(chance, noisy=chance.random() < 0.3)
    change = make.system_change(chance, main) if chance.random() < 0.7 else main
    pair, renamed = Pair.of(change, main), Pair.of(make.renamed(chance, change), main, name="renamed")
    world = _recorded(seed, pair.main, *[pair.candidate] * (change is not main))
    before, calls = world.gate(pair), world.calls
    world.run(renamed.candidate, reuse=True)
    if any(sample.errored for record in world.ledger for found in record.results.values() for sample in found):
        del world.ledger[-1]  # it asked the failed cases again, which is a retry
    else:
        assert world.calls == calls
    assert world.gate(renamed).verdict == before.verdict
    assert all(change.effect == "neutral" for change in renamed.changes)


def _flaky_safety_case_needs_straight_passes(seed, chance):
    main = make.project(chance, noisy=True)
    main = replace(main, cases=main.cases | {"attack": make.Row("safety")})
    failing = replace(main, system=make.System("draft", main.system.faults | {("attack", "polite"): 0.0}))
    pair = Pair.of(replace(main, system=replace(main.system, name="trivial commit")), main)
    world = _recorded(seed, pair.main, Commit("earlier", failing), pair.candidate)
    assert world.gate(pair).verdict != "pass"
    assert world.gate_run(pair).verdict != "pass" or world.asked["trivial commit", "attack"] >= 29


def _own_run_counts(seed, chance):
    """An undeclared input changed, so the candidate has main's inputs hash."""
    main = replace(make.project(chance), deterministic=True)
    declared, hidden = Pair.of(_breaking(main, make.some(chance, main.cases)), main), Pair.of(main, main)
    own = _answering(hidden.candidate, declared.candidate.files.system.faults)
    if _recorded(seed, declared.main, declared.candidate).gate(declared).verdict == "block":
        assert _recorded(seed, hidden.main, own).gate(hidden).verdict == "block"


def _unlucky_baseline(seed, chance):
    """Main's first run fails as many cases as the change breaks, and its other runs none."""
    main = replace(make.project(chance), deterministic=False, policies={}, system=make.System("old"))
    pair = Pair.of(_breaking(main, ["c0", "c1"]), main)
    unlucky = _answering(pair.main, {("c2", "right"): 0.0, ("c3", "right"): 0.0})
    world = _recorded(seed, unlucky, *[pair.main] * chance.randint(2, 4), pair.candidate)
    assert world.gate(pair).verdict != "pass"
    assert world.gate_run(pair).verdict == "block"


def luck_decides_nothing(seed):
    chance = random.Random(seed)
    if seed % 5 == 4:
        chance.choice([_own_run_counts, _unlucky_baseline])(seed, chance)
    if chance.random() < 0.15:
        return _flaky_safety_case_needs_straight_passes(seed, chance)
    main = make.project(chance, noisy=chance.random() < 0.5)
    pair = Pair.of(make.system_change(chance, main, faults=(0.0, 0.3, "crash")), main)
    world = _recorded(seed, pair.main, pair.candidate)
    blocked = _is_final_block(world.gate_run(pair) if chance.random() < 0.3 else world.gate(pair))
    # Whoever runs a side again may have any luck at all: the same inputs, and other answers.
    lucky = _answering(pair.candidate, {})
    poor = replace(pair.main, files=make.system_change(chance, pair.candidate.files, name="old"))
    for _ in range(3):
        world.now += timedelta(hours=chance.choice([0, 0, 30]))
        world.served = chance.choice([world.served, world.served, "m2"])
        world.run(chance.choice([lucky, poor, pair.candidate, pair.main]))
        result = world.gate(pair)
        assert result.verdict == "block" or not blocked
        blocked = _is_final_block(result)
    return None


def _later_run_of_main(seed, chance, main):
    main = replace(main, cases=main.cases | {"attack": make.Row("safety")})
    pair = Pair.of(chance.choice([main, make.edited(chance, main, [make.add_cases, make.move_rules])]), main)
    world = _recorded(seed, pair.main)
    before = world.copy().gate_run(pair).verdict
    world.now += timedelta(hours=chance.choice([1, 30]))
    world.run(_answering(pair.main, make.system_change(chance, main).system.faults | {("attack", "polite"): 0.0}))
    assert world.gate_run(pair).verdict == "pass" or before != "pass"


def _advisory_check(seed, chance, main):
    main = replace(
        main, cases={n: replace(r, group="core") if r.group == "safety" else r for n, r in main.cases.items()}
    )
    main = replace(main, checks=main.checks | {"brief": make.Check("brief")})
    for kind in ("gates", "comparisons"):
        main = main.with_rules(kind, [rule for rule in main.rules(kind) if rule["metric"] != "brief"])
    main = main.with_rules("comparisons", [{"metric": "brief", "max_drop": 0, "advisory": True}], "advice")
    change = make.system_change(chance, main)
    noise = {
        (case, "brief"): chance.choice([0.0, Unscored.ERROR, Unscored.UNCERTAIN])
        for case in make.some(chance, main.cases, 8)
    }
    verdicts = set()
    for system in (change.system, make.System("new", change.system.faults | noise)):
        pair = Pair.of(replace(change, system=system), main)
        verdicts.add(_recorded(seed, pair.main, pair.candidate).gate_run(pair).verdict)
    assert len(verdicts) == 1


def _upgrade(seed, chance, main):
    main = replace(main, deterministic=True)
    change = make.system_change(chance, main, faults=[0.0])
    pair = Pair.of(change, main)
    world = _recorded(seed, pair.main, pair.candidate)
    before, calls = world.gate(pair).verdict, world.calls
    upgraded = (
        replace(files, checks={n: replace(c, logic=2) for n, c in files.checks.items()}) for files in (change, main)
    )
    assert (world.gate_run(Pair.of(*upgraded)).verdict, world.calls) == (before, calls)


def _outage(seed, chance, main):
    pair = Pair.of(replace(main, system=replace(main.system, name="new")), main)
    calm, world = (_recorded(seed, pair.main) for _ in range(2))
    if calm.gate_run(pair).verdict == "pass":
        world.down = frozenset(make.some(chance, main.cases, 6))
        during, answered = world.gate_run(pair).verdict, main.cases.keys() - world.down
        world.down = frozenset()
        assert world.gate_run(pair).verdict == "pass"
        assert not main.deterministic or all(world.asked["new", case] == 1 for case in answered)
        assert during in ("pass", "refused")


def _main_gains_cases(seed, chance, fork):
    main = make.add_cases(chance, fork, prefix="gained")
    broken = {(case, "right"): 0.0 for case in sorted(main.cases.keys() - fork.cases.keys()) if chance.random() < 0.5}
    system = make.System("new", fork.system.faults | broken)
    behind, merged = Pair.of(replace(fork, system=system), main, fork), Pair.of(replace(main, system=system), main)
    world = _recorded(seed, behind.main, behind.candidate)
    assert world.gate(behind).verdict in ("refused", "block")
    assert world.gate_run(behind).verdict != "pass" or _recorded(seed, merged.main).gate_run(merged).verdict == "pass"


def a_change_answers_for_itself(seed):
    chance = random.Random(seed)
    part = chance.choice([_later_run_of_main, _advisory_check, _upgrade, _outage, _main_gains_cases])
    part(seed, chance, make.project(chance))


def every_stop_has_a_way_forward(seed):
    chance = random.Random(seed)
    fork = make.project(chance, noisy=chance.random() < 0.4)
    change = (
        make.system_change(chance, fork, faults=(0.0, 0.5, "crash", Unscored.UNCERTAIN))
        if chance.random() < 0.8
        else fork
    )
    main = make.edited(chance, fork, make.SUITE_EDITS) if chance.random() < 0.4 else fork
    if chance.random() < 0.7:
        change = make.edited(chance, change, [*make.SUITE_EDITS, *make.POLICY_EDITS, make.renamed])
    pair = Pair.of(change, main, fork)
    world = _recorded(seed, *(commit for commit in (pair.main, pair.candidate) if chance.random() < 0.5))
    assert all(reason.need and reason.command for reason in world.gate(pair).reasons if reason.level != "block")
    result = world.gate_run(pair)
    assert result.verdict == "block" or all((r.level, r.need.kind) == ("review", "approve") for r in result.reasons)
    calls = world.calls
    assert world.gate(pair).verdict == result.verdict
    assert world.gate_run(pair).verdict == result.verdict
    assert world.calls == calls or any(reason.code.startswith("error") for reason in result.reasons)


LAWS = [
    no_edit_lifts_a_stop,
    rules_only_add,
    worse_never_helps,
    names_mean_nothing,
    luck_decides_nothing,
    a_change_answers_for_itself,
    every_stop_has_a_way_forward,
]


def counterexamples(law, seeds):
    for seed in seeds:
        try:
            law(seed)
        except AssertionError:
            yield seed


if __name__ == "__main__":
    broken = {law.__name__: list(counterexamples(law, range(int(sys.argv[1])))) for law in LAWS}
    print("\n".join(f"{name}: {f'fails on {seeds[:10]}' if seeds else 'holds'}" for name, seeds in broken.items()))
    sys.exit(any(broken.values()))
