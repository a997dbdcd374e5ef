"""What recording adds to a call, and whether a replay needs more memory after many runs.

python -m benchmarks.recording
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from benchmarks.cost import write
from benchmarks.peers.timing import commit, git
from evreg.hashing import digest
from evreg.models.records import Run
from evreg.workflows.session import Session
from tests.support.model_server import ModelServer

CASES, EARLIER_RUNS = 400, 1000
APP = """import openai, statistics, time
client = openai.OpenAI()

def answer(case):
    messages = [{"role": "user", "content": case["input"]}]
    return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content

def milliseconds():
    started = time.perf_counter()
    answer({"input": "word " * 800})
    return (time.perf_counter() - started) * 1000

if __name__ == "__main__":
    print(statistics.median(milliseconds() for _ in range(400)))
"""
FILES = {
    ".evreg/config.yaml": "systems: {bot: {python: 'app:answer', concurrency: 1}}",
    ".gitignore": "__pycache__/",
    "suites/s/suite.yaml": "cases: cases.jsonl\nchecks: [{type: contains, value: 'yes'}]",
    "suites/s/cases.jsonl": "\n".join(json.dumps({"id": f"c{n}", "input": "word " * 800}) for n in range(CASES)),
}
# The peak of evreg's own process, without the app's.
MEASURED = """import evreg, resource
run = evreg.run(if_needed=True).runs[0]
print(run.id, run.metrics["latency_p50"].value, run.calls.made, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def run_after_edit(folder: Path, edit: str) -> list[str]:
    write(folder, {"app.py": f"{APP}# {edit}\n"})
    commit(folder)
    return subprocess.check_output([sys.executable, "-c", MEASURED], cwd=folder, text=True).split()


def main() -> None:
    with ModelServer() as model, tempfile.TemporaryDirectory() as name:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        os.environ |= {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "a-local-key"}
        write(folder := Path(name), FILES)
        git(folder, "init", "--initial-branch=main")
        first, recorded, *_ = run_after_edit(folder, "first")
        alone = float(subprocess.check_output([sys.executable, "app.py"], cwd=folder))
        print(f"median call: {alone:.1f} ms alone, {float(recorded):.1f} ms recorded")
        ledger = Session(folder).ledger
        record = ledger.by_prefix(Run, first).record
        for copies in (0, EARLIER_RUNS):
            for number in range(copies):
                ledger.append(record.model_copy(update=dict.fromkeys(("source_hash", "inputs_hash"), digest(number))))
            *_, made, peak = run_after_edit(folder, str(copies))
            print(f"replay after {copies + 1} runs: {made} calls, {int(peak) // 1024} MiB")


if __name__ == "__main__":
    main()
