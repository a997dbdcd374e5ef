"""The gate's decision on one run of each side, in memory. It takes the rows that `repos` makes."""

from evreg.gating.decision import conclude, find
from evreg.gating.inputs import GateInput, SideRuns, SuiteInput
from evreg.gating.overview import overviews
from evreg.models.config import SystemSpec
from evreg.models.facts import Measured
from evreg.models.outcomes import Sample, Unscored
from evreg.models.policy import Policy
from evreg.models.project import Definitions, SystemInputs
from evreg.models.records import Run
from evreg.models.suite import Case, Instrument, Suite
from evreg.stats.summary import ruled_error_rate
from tests.support.repos import Done, cases
from tests.support.simulator import START


def _side(name, suite, replies, position):
    results = {}
    for reply in replies:
        score = Unscored.ERROR if "error" in reply else float(reply["text"] == "yes")
        scores = dict.fromkeys(suite.instruments, score)
        sample = Sample(scores, reply.get("error"), reply.get("latency_ms"), reply.get("cost"))
        results[reply["id"]] = (*results.get(reply["id"], ()), sample)
    about = {"status": "complete", "created": START.isoformat(), "commit": name, "environment": "ci"}
    run = Run.model_construct(**about, ruled_error_rate=ruled_error_rate(suite, results, START.date()))
    return SideRuns(name, name, name, suite, [Measured(name, run, suite, results, position)], replays=True)


def decided(policy, before, after, *, rows=None, noisy=False, checks=("correct",), cluster=None):
    """Every check asks for "yes". The result reads like that of `evreg gate --json`."""
    defined = {row["id"]: Case(row["id"], "", "", row, tuple(checks)) for row in rows or cases(len(before))}
    suite = Suite("qa", "qa", {name: Instrument(hash=name, type="equals") for name in checks}, defined, cluster=cluster)
    system = SystemInputs("bot", SystemSpec(replay="outputs.jsonl", deterministic=not noisy), "", {})
    policies = {"release": Policy.model_validate(policy)} if policy else {}
    files = Definitions(True, suites={"qa": suite}, systems={"qa": system}, policies=policies)
    sides = SuiteInput("qa", False, _side("HEAD", suite, after, 2), _side("main", suite, before, 1), suite)
    gate = GateInput("HEAD", "main", files, files, files, [sides], START)
    result = conclude(gate, found := find(gate), overviews(gate, found))
    return Done(result.exit_code, result.model_dump_json(), "")
