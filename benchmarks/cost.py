"""Count the model calls that each tool makes for a change, at a server on loopback.

python -m benchmarks.cost changes|month [--released EVREG] [--promptfoo PROMPTFOO] [--noise SHARE]
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from benchmarks.peers.timing import QUIET
from tests.support.model_server import ModelServer
from tests.support.support_bot import EDITS, SupportBot, model_says

CHANGES = ("frontend", "refactor", "parsing bug", "three new cases", "one page", "prompt")
MONTH = {
    "frontend": 3,
    "docs": 2,
    "refactor": 3,
    "dependency bump": 1,
    "three new cases": 5,
    "new labels": 1,
    "new check": 1,
    "one page": 7,
    "prompt": 6,
    "parsing bug": 2,
    "worse prompt": 2,
    "wrong page": 1,
}
VERDICTS = {0: "pass", 1: "block", 3: "review", 4: "refused"}
PIPELINE = ["gate HEAD origin/main --run --push --record"]
RELEASED_PIPELINE = [
    "run --if-needed --at origin/main",
    "run --if-needed",
    "rescore origin/main --if-needed",
    "confirm HEAD origin/main",
    "push",
    "gate HEAD origin/main",
]
PROVIDER = """from app.bot import answer
def call_api(prompt, options, context):
    return {"output": answer({"input": prompt})}
"""


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class Evreg:
    """Each change is gated in a fresh clone, as in CI. A merge runs the same pipeline on main."""

    def __init__(self, folder: Path, program: str, pipeline: list[str], *, deterministic: bool) -> None:
        self.folder, self.program, self.pipeline, self.deterministic = folder, program, pipeline, deterministic
        self.job, self.changes = folder / "job", 0
        self.git("init", "--bare", "--initial-branch=main", "origin", cwd=folder)

    def git(self, *arguments: str, cwd: Path | None = None) -> None:
        identity = ["-c", "user.name=Dev", "-c", "user.email=dev@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=cwd or self.job, check=True, capture_output=True)

    def _gate(self, bot: SupportBot, branch: str) -> str:
        shutil.rmtree(self.job, ignore_errors=True)
        self.git("clone", (self.folder / "origin").as_uri(), "job", cwd=self.folder)
        self.git("checkout", "-B", branch)
        write(self.job, bot.evreg_files(deterministic=self.deterministic))
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", branch)
        self.git("push", "origin", branch)
        for command in self.pipeline:
            done = subprocess.run([self.program, *command.split()], cwd=self.job, capture_output=True, text=True)
        if done.returncode not in VERDICTS:
            sys.exit(done.stderr)
        return VERDICTS[done.returncode]

    def propose(self, bot: SupportBot) -> str:
        self.changes += 1
        return self._gate(bot, f"change-{self.changes}")

    def merge(self, bot: SupportBot) -> None:
        self._gate(bot, "main")


class Promptfoo:
    """Its cache is kept from each run to the next, and it is not run again after a merge."""

    def __init__(self, folder: Path, program: str) -> None:
        self.folder, self.program, self.is_warm = folder, program, False

    def propose(self, bot: SupportBot) -> str:
        checks = [
            {"type": "contains", "value": "{{expected}}"},
            {"type": "llm-rubric", "value": "It is polite.", "provider": "openai:chat:judge"},
        ]
        config = {
            "prompts": ["{{input}}"],
            "providers": ["file://provider.py"],
            "defaultTest": {"assert": checks},
            "tests": [{"vars": {name: row[name] for name in ("input", "expected")}} for row in bot.rows()],
        }
        write(self.folder, bot.files() | {"provider.py": PROVIDER, "promptfooconfig.json": json.dumps(config)})
        own = {"PROMPTFOO_CONFIG_DIR": str(self.folder / "home"), "PROMPTFOO_PASS_RATE_THRESHOLD": "97"}
        argv = [self.program, "eval", "--no-table", "--no-progress-bar", "--no-share", "--no-write"]
        done = subprocess.run(argv, cwd=self.folder, env=os.environ | own, capture_output=True, text=True)
        if done.returncode not in (0, 100):
            sys.exit(done.stdout + done.stderr)
        return "block" if done.returncode else "pass"

    def merge(self, bot: SupportBot) -> None:
        if not self.is_warm:
            self.is_warm = bool(self.propose(bot))


def changes(tool: Evreg | Promptfoo, model: ModelServer) -> dict:
    tool.merge(main := SupportBot())
    model.take()
    counted = {}
    for name in CHANGES:
        verdict = tool.propose(EDITS[name](main, random.Random(0)))
        by_judge = sum(body["model"] == "judge" for body in model.requests)
        counted[name] = {"calls": model.take(), "by the judge": by_judge, "verdict": verdict}
    return counted


def month(tool: Evreg | Promptfoo, model: ModelServer) -> dict:
    """Every honest change is merged, and no regression is."""
    chance, names = random.Random(1), [name for name, count in MONTH.items() for _ in range(count)]
    chance.shuffle(names)
    tool.merge(main := SupportBot())
    wrong_passes, honest_stops = [], []
    for name in names:
        verdict = tool.propose(change := EDITS[name](main, chance))
        if change.is_broken:
            wrong_passes += [name] * (verdict == "pass")
        else:
            honest_stops += [f"{name}: {verdict}"] * (verdict != "pass")
            tool.merge(main := change)
    return {"changes": len(names), "calls": model.take(), "wrong passes": wrong_passes, "honest stops": honest_stops}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["changes", "month"])
    parser.add_argument("--released", help="the evreg command of an earlier release")
    parser.add_argument("--promptfoo", help="the promptfoo command")
    parser.add_argument("--noise", type=float, help="the share of answers that are wrong at random")
    options = parser.parse_args()
    chance = random.Random(2)

    def says(body: dict) -> str:
        is_unlucky = body["model"] != "judge" and chance.random() < (options.noise or 0)
        return "Answer: I am not sure." if is_unlucky else model_says(body)

    with ModelServer() as model, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        model.says = says
        os.environ |= QUIET | {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "a-local-key", "CI": "true"}
        if options.promptfoo:
            tool = Promptfoo(Path(folder), options.promptfoo)
        else:
            program = options.released or str(Path(sys.executable).with_name("evreg"))
            pipeline = RELEASED_PIPELINE if options.released else PIPELINE
            tool = Evreg(Path(folder), program, pipeline, deterministic=options.noise is None)
        print(json.dumps({"changes": changes, "month": month}[options.benchmark](tool, model), indent=1))


if __name__ == "__main__":
    main()
