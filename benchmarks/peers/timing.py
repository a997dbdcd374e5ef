"""Timing whole processes."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
CAP_SECONDS = 900
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DEEPEVAL_DISABLE_DOTENV": "1",
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "METADATA_SERVER_DETECTION": "none",
    "PROMPTFOO_DISABLE_DEBUG_LOG": "1",
    "PROMPTFOO_DISABLE_REMOTE_GENERATION": "1",
    "PROMPTFOO_DISABLE_SHARING": "1",
    "PROMPTFOO_DISABLE_TELEMETRY": "1",
    "PROMPTFOO_DISABLE_UPDATE": "1",
}


@dataclass(frozen=True)
class Usage:
    """One finished command. `rss_mib` is its largest single process."""

    wall_s: float
    cpu_s: float
    rss_mib: float
    exit_code: int
    output: str


def tool(peer: str, name: str) -> str:
    """An executable that install.sh put under $PEERS_DIR."""
    folder = "node_modules/.bin" if peer == "promptfoo" else "bin"
    return str(Path(os.environ["PEERS_DIR"]).resolve() / peer / folder / name)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        yield Path(folder)


def environment(home: Path, url: str | None = None) -> dict[str, str]:
    """None of the caller's keys, and no telemetry."""
    env = QUIET | {
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "PATH": os.pathsep.join([str(Path(tool("node", "node")).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(HERE),
        "DVC_SITE_CACHE_DIR": str(home / "dvc-site-cache"),
        "LOCAL_API_KEY": "unused",
        "OPENAI_API_KEY": "unused",
    }
    return env | {"BENCH_BASE_URL": url, "OPENAI_BASE_URL": url} if url else env


def git(repo: Path, *args: str) -> None:
    identity = ("-c", "user.name=Bench", "-c", "user.email=bench@example.com")
    subprocess.run(["git", *identity, *args], cwd=repo, check=True, capture_output=True)


def commit(repo: Path) -> None:
    git(repo, "add", "--all")
    git(repo, "commit", "-qm", "Measure")


def measure(argv: Sequence[str], cwd: Path, env: dict[str, str]) -> Usage:
    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as figures:
        child = subprocess.Popen(
            [sys.executable, "-IS", HERE / "stopwatch.py", str(figures.fileno()), *argv],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[figures.fileno()],
            start_new_session=True,
        )
        try:
            child.wait(CAP_SECONDS)
        finally:
            if child.returncode is None:
                os.killpg(child.pid, signal.SIGKILL)
        log.seek(0)
        figures.seek(0)
        wall, cpu, rss = map(float, figures.read().split())
        return Usage(wall, cpu, rss, child.returncode, log.read()[-2000:].decode(errors="replace"))


def expecting(code: int, usage: Usage) -> Usage:
    if usage.exit_code != code:
        raise SystemExit(f"expected exit code {code}, got {usage.exit_code}:\n{usage.output}")
    return usage


def summarise(name: str, runs: Sequence[Usage], **extra: object) -> None:
    """Print the medians, with the load average that they were taken under."""
    row = {
        "name": name,
        "runs": len(runs),
        "wall_s": round(statistics.median(run.wall_s for run in runs), 2),
        "cpu_s": round(statistics.median(run.cpu_s for run in runs), 2),
        "rss_mib": round(statistics.median(run.rss_mib for run in runs)),
        "load_1m": round(os.getloadavg()[0], 1),
    }
    print(json.dumps(row | extra), flush=True)
