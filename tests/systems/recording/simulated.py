"""In the simulator of the gate's laws: with a deterministic model, reuse changes no verdict.

`python -m tests.systems.recording.simulated 10000` tries that many sequences of edits.
"""

import random
import sys
from dataclasses import replace

from tests.support import scenarios as make
from tests.support.simulator import Pair, World


class WithoutReuse(World):
    def _stored(self, commit, files, name, repeat):
        return None


class WithReplay(World):
    """Most changes send most cases' requests unchanged. Any fault that they have there is in the app's own code."""

    def _request(self, system, case):
        return system if random.Random(f"{self.seed} {system} {case}").random() < 0.3 else "as it ever was"

    def _stored(self, commit, files, name, repeat):
        if output := super()._stored(commit, files, name, repeat):
            return output
        system, stimulus = commit.files.system, files.suite.cases[name].stimulus_hash
        for record in self.ledger:
            earlier, origin = self.outputs.get((record.id, name, repeat), (None, None))
            is_same = self._request(record.run.system_hash, name) == self._request(system.name, name)
            if (
                earlier
                and is_same
                and record.run.purpose != "sample"
                and record.suite.cases[name].stimulus_hash == stimulus
            ):
                return system.answer(name, files.cases[name], random.Random(0)), origin
        return None


def verdicts(world, seed):
    chance = random.Random(seed)
    files = main = replace(make.project(chance), deterministic=chance.random() < 0.7)
    for step in range(4):
        if chance.random() < 0.7:
            files = make.system_change(chance, files, name=f"system{step}")
        if chance.random() < 0.6:
            files = make.edited(chance, files, [*make.SUITE_EDITS, *make.POLICY_EDITS, *make.HONEST_EDITS])
        pair = Pair.of(files, main, name=f"commit{step}")
        if not world.ledger:
            world.run(pair.main)
        world.run(pair.candidate, reuse=True, for_gate=True)
        verdict = world.gate_run(pair).verdict
        # Sampling ends at the first stop that it finds, and which one that is depends on the cases that it asks.
        yield verdict if main.deterministic and files.deterministic else verdict == "pass"


def counterexamples(seeds):
    return (seed for seed in seeds if [*verdicts(WithReplay(seed), seed)] != [*verdicts(WithoutReuse(seed), seed)])


if __name__ == "__main__":
    print("counterexamples:", list(counterexamples(range(int(sys.argv[1])))))
