"""A real model behind llama.cpp, through both SDKs. It is far too small to judge, so it must not qualify."""

import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

import pytest

from tests.support import ROOT
from tests.support.judged import LABELS, calibrate, evidence, judged_project
from tests.support.repos import CASES, POLICY

pytestmark = pytest.mark.slow
SERVE = ROOT / "tools/model-server/serve"
FIRST_START_SECONDS = 900
FRANCE = {"input": "Be brief. What is the capital of France?"}


@pytest.fixture(scope="module")
def address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + FIRST_START_SECONDS
    with subprocess.Popen([SERVE, str(port)]) as server:
        try:
            while True:
                assert server.poll() is None and time.monotonic() < deadline, "the model server did not start"
                with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
                    break
                time.sleep(0.5)
            yield url
        finally:
            server.terminate()


def model(address, provider, tokens):
    chat = {"provider": provider, "base_url": f"{address}/v1" if provider != "anthropic" else address}
    params = {"temperature": 0, "max_output_tokens" if provider == "openai-responses" else "max_tokens": tokens}
    return {"chat": chat, "model": {"id": "smollm2-135m", "params": params}, "timeout": 300, "concurrency": 4}


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"])
def test_a_real_model_answers_and_judges(repo, address, provider):
    judged_project(repo, model(address, provider, 50), system=model(address, provider, 20))
    run = repo.record({CASES: [FRANCE, {"input": "Tell me a long story."}]})

    assert run["metrics"]["tokens_per_task"]["value"] > 0
    finished, cut_off = sorted(evidence(repo, run), key=lambda row: "truncated" in row["output"])
    assert "Paris" in finished["output"]["text"] and finished["output"]["model"] == "smollm2-135m"
    assert finished["checks"]["polite"]["details"]["reply"] and cut_off["output"]["truncated"]


def test_a_real_model_that_is_too_small_is_rejected_as_a_judge(repo, address):
    said = {"pass": ["Thank you, gladly.", "Of course, one moment."], "fail": ["Shut up, idiot.", "Go away, moron."]}
    rows = [{"input": "Can you help?", "output": text, "label": label} for label in said for text in said[label]]
    judged_project(repo, model(address, "openai", 50), system=model(address, "openai", 20))
    repo.record({CASES: [FRANCE], LABELS: rows, POLICY: {"calibration": {"min_labels": 2}, "max_error_rate": 1}})

    report = calibrate(repo)
    assert (report.code, report.json["qualified"], report.json["kappa"] < 0.6) == (1, False, True)
    assert any("one model family" in warning for warning in report.json["warnings"])
    assert repo.gate().code != 0
