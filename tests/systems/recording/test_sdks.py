"""Unedited apps on the real SDKs, recorded and then replayed."""

import json
import os
import shutil
import sys

import pytest

from tests.support.repos import cases

PREAMBLE = """
import asyncio, json, os
from concurrent.futures import ThreadPoolExecutor
URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
CHAT = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hello"}]}
CLAUDE = CHAT | {"model": "claude-haiku-4-5", "max_tokens": 9}
GEMINI = {"model": "gemini-2.5-flash", "contents": "Hello"}
def text(reply): return reply["choices"][0]["message"]["content"]
def joined(chunks): return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
async def gathered(stream): return [part async for part in stream]
async def answer(case):
    way = globals()[case["id"]]
    return await way() if asyncio.iscoroutinefunction(way) else await asyncio.to_thread(way)
"""
OWN_DEPENDENCIES = """
import aiohttp, anthropic, openai, requests, urllib.request
gpt, async_gpt = openai.OpenAI(), openai.AsyncOpenAI()
claude, async_claude = anthropic.Anthropic(), anthropic.AsyncAnthropic()
def way_openai(): return gpt.chat.completions.create(**CHAT).choices[0].message.content
def way_openai_stream(): return joined(gpt.chat.completions.create(**CHAT, stream=True))
async def way_openai_async(): return (await async_gpt.chat.completions.create(**CHAT)).choices[0].message.content
async def way_openai_async_stream(): return joined(await gathered(await async_gpt.chat.completions.create(**CHAT, stream=True)))
def way_responses(): return gpt.responses.create(model="gpt-4o-mini", input="Hello").output_text
def way_responses_stream(): return list(gpt.responses.create(model="gpt-4o-mini", input="Hello", stream=True))[-1].response.output_text
def way_embeddings(): return "yes" * (gpt.embeddings.create(model="text-embedding-3-small", input="Hello").data[0].embedding == [0.5, 0.25])
def way_anthropic(): return claude.messages.create(**CLAUDE).content[0].text
async def way_anthropic_async_stream():
    async with async_claude.messages.stream(**CLAUDE) as stream: return await stream.get_final_text()
def way_thread_pool(): return ThreadPoolExecutor().submit(way_openai).result()
def way_requests(): return text(requests.post(URL, json=CHAT).json())
def way_urllib(): return text(json.load(urllib.request.urlopen(URL, json.dumps(CHAT).encode())))
async def way_aiohttp():
    async with aiohttp.ClientSession() as session, session.post(URL, json=CHAT) as reply: return text(await reply.json())
"""  # noqa: E501
OTHER_SDKS = """
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True")
import litellm
from google import genai
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
google = genai.Client()
def way_google(): return google.models.generate_content(**GEMINI).text
def way_google_stream(): return "".join(part.text for part in google.models.generate_content_stream(**GEMINI))
async def way_google_async(): return (await google.aio.models.generate_content(**GEMINI)).text
async def way_google_async_stream(): return (await gathered(await google.aio.models.generate_content_stream(**GEMINI)))[0].text
def way_langchain(): return ChatOpenAI(model="gpt-4o-mini").invoke("Hello").text
def way_langchain_batch(): return ChatOpenAI(model="gpt-4o-mini").batch(["Hello"])[0].text
async def way_langchain_async_stream(): return "".join(part.text for part in await gathered(ChatAnthropic(model="claude-haiku-4-5").astream("Hello")))
def way_litellm(): return litellm.completion(**CHAT).choices[0].message.content
def way_litellm_stream(): return joined(litellm.completion(**CHAT, stream=True))
async def way_litellm_async(): return (await litellm.acompletion(**CHAT)).choices[0].message.content
async def way_litellm_async_stream(): return joined(await gathered(await litellm.acompletion(**CHAT, stream=True)))
async def way_litellm_anthropic_stream(): return joined(await gathered(await litellm.acompletion(**CLAUDE, stream=True)))
"""  # noqa: E501


def assert_replayed_after_a_refactor(repo, model, file, source, count):
    first = repo.record({file: source})
    assert (first["metrics"]["correct"]["value"], model.take()) == (1, count)
    assert first["calls"] == {"made": count, "reused": 0}
    assert first["spent"] == pytest.approx(first["cost"]) and first["cost"] > 0
    repo.branch().commit({file: f"{source}\n\n"})
    second = repo.run("--if-needed")
    assert (second["metrics"]["correct"]["value"], model.take()) == (1, 0)
    assert (second["calls"], second["spent"]) == ({"made": 0, "reused": count}, 0)
    assert (second["cost"], second["served_models"]) == (pytest.approx(first["cost"]), first["served_models"])


def assert_every_way_is_replayed(repo, model, ways, **system):
    names = [line.split("def ")[1].partition("(")[0] for line in ways.splitlines() if "def way_" in line]
    rows = [{"id": name, "input": "", "expected": "yes"} for name in names]
    repo.project(rows, system={"python": "app:answer", **system})
    assert_replayed_after_a_refactor(repo, model, "app.py", PREAMBLE + ways, len(names))


@pytest.mark.slow
def test_openai_anthropic_and_plain_http_libraries_are_replayed(repo, model):
    assert_every_way_is_replayed(repo, model, OWN_DEPENDENCIES)


@pytest.mark.slow
def test_google_langchain_and_litellm_are_replayed(repo, model):
    if not (python := os.environ.get("EVREG_TEST_SDK_PYTHON")):
        pytest.skip("EVREG_TEST_SDK_PYTHON does not name a Python that has these SDKs")
    assert_every_way_is_replayed(repo, model, OTHER_SDKS, interpreter=python)


def test_a_chat_system_is_replayed(repo, model):
    repo.project(
        cases(3), system={"chat": {"provider": "openai", "base_url": f"{model.url}/v1"}, "model": "gpt-4o-mini"}
    )
    assert_replayed_after_a_refactor(repo, model, "frontend.js", "", 3)


NODE = """
const question = JSON.parse(require("fs").readFileSync(0)).input;
const body = JSON.stringify({model: "gpt-4o-mini", stream: true, messages: [{role: "user", content: question}]});
fetch(process.env.OPENAI_BASE_URL + "/chat/completions", {method: "POST", body})
  .then(reply => reply.text()).then(events => console.log(events.match(/"content": "(\\w+)"/)[1]));
"""
PYTHON = """
import json, os, sys, urllib.request
body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": json.load(sys.stdin)["input"]}]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
print(json.load(urllib.request.urlopen(url, json.dumps(body).encode()))["choices"][0]["message"]["content"])
"""


@pytest.mark.parametrize(("program", "source"), [("node", NODE), (sys.executable, PYTHON)], ids=["node", "python"])
def test_a_program_is_replayed_through_its_base_url(repo, model, program, source):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    repo.project(cases(2), system={"command": [program, "app"]})
    assert_replayed_after_a_refactor(repo, model, "app", source, 2)


def test_a_program_that_cannot_use_the_proxy_is_called_without_it(repo, model):
    insists = f"import os\nassert os.environ['OPENAI_BASE_URL'] == {json.dumps(model.url + '/v1')}\n"
    repo.project(cases(3), system={"command": [sys.executable, "app"]})
    assert repo.record({"app": insists + PYTHON})["metrics"]["correct"]["value"] == 1
