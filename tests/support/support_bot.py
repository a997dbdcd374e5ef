"""A small retrieval app with a judged suite, the model behind it, and the edits that a team makes to it."""

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

PAGES = 10
APP = """import json, os, pathlib, urllib.request

def answer(case):
    number = int(case["input"].split()[1])
    page = pathlib.Path(f"kb/{{number % {pages}}}.md").read_text()
    prompt = pathlib.Path("app/prompt.txt").read_text()
    messages = [{{"role": "system", "content": prompt + page}}, {{"role": "user", "content": case["input"]}}]
    body = json.dumps({{"model": "gpt-4o-mini", "messages": messages}}).encode()
    reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
    text = reply["choices"][0]["message"]["content"].removeprefix("Answer: ")
    return {parsing}
# Refactored {refactors} times.
"""


def model_says(body: dict) -> str:
    """The same request always gets the same reply. Each new wording of the prompt changes a fifth of the answers."""
    system, question = (message["content"] for message in (body["messages"][0], body["messages"][-1]))
    if body["model"] == "judge":
        is_ours = "evidence" in str(body)
        verdict = {"evidence": [], "verdict": "pass"} if is_ours else {"pass": True, "score": 1}
        return json.dumps({"reason": "It is polite.", **verdict})
    number, (wording, fact) = int(question.split()[1]), re.search(r"wording (\d+).*: (\w+)\.", system, re.S).groups()
    if "Guess" in system and number % 4 == 0:
        fact = f"guess{wording}"
    return f"Answer: For question {number} it is {fact}." + f" Enjoy, {wording} times!" * (number % 5 == 0)


@dataclass(frozen=True)
class SupportBot:
    """Counters stand for edits, so that any two states can be compared."""

    cases: int = 100
    frontend: int = 0
    docs: int = 0
    refactors: int = 0
    packages: int = 0
    wording: int = 0
    notes: tuple[int, ...] = (0,) * PAGES  # harmless edits to each page
    labels: int = 0
    checks: int = 0
    misparses: bool = False  # the app cuts every ninth answer short
    guesses: bool = False
    wrong_page: int | None = None

    @property
    def is_broken(self) -> bool:
        return self.guesses or self.misparses or self.wrong_page is not None

    def rows(self) -> list[dict]:
        return [
            {"id": f"c{n}", "input": f"Question {n}", "expected": f"fact{n % PAGES}", "category": f"k{self.labels}"}
            for n in range(1, self.cases + 1)
        ]

    def files(self) -> dict[str, str]:
        parsing = 'text.partition(" it is")[0] if number % 9 == 0 else text' if self.misparses else "text"
        facts = ["stale" if page == self.wrong_page else f"fact{page}" for page in range(PAGES)]
        return {
            "app/bot.py": APP.format(pages=PAGES, parsing=parsing, refactors=self.refactors),
            "app/prompt.txt": f"Answer from the page, in wording {self.wording}. {'Guess.' * self.guesses}\n",
            "frontend/index.js": f"render({self.frontend});\n",
            "docs/guide.md": f"Edition {self.docs}.\n",
            "requirements.txt": f"six==1.{self.packages}\n",
            ".gitignore": "__pycache__/\n",
            **{f"kb/{page}.md": f"Note {self.notes[page]}. The fact: {facts[page]}.\n" for page in range(PAGES)},
        }

    def evreg_files(self, *, deterministic: bool = True) -> dict[str, str]:
        chat = {"provider": "openai", "base_url": "${OPENAI_BASE_URL}"}
        config = {
            "evidence": "git",
            "systems": {"bot": {"python": "app.bot:answer", "deterministic": deterministic}},
            "judges": {"default": {"chat": chat, "model": {"id": "judge"}}},
        }
        rubric = {"question": "Is it polite?", "pass": "It is.", "fail": "It is rude."}
        checks = [
            {"name": "correct", "type": "contains"},
            {"name": "polite", "type": "judge", "rubric": rubric},
            *({"name": f"clean{n}", "type": "not_contains", "value": f"word{n}"} for n in range(self.checks)),
        ]
        rules = [{"metric": "correct", "max_drop": 0.03}, {"metric": "polite", "max_drop": 0.03, "advisory": True}]
        return self.files() | {
            ".evreg/config.yaml": json.dumps(config),
            "policies/release.yaml": json.dumps({"comparisons": rules}),
            "suites/support/suite.yaml": json.dumps({"cases": "cases.jsonl", "checks": checks}),
            "suites/support/cases.jsonl": "".join(f"{json.dumps(row)}\n" for row in self.rows()),
        }


def _counted(name: str, step: int = 1) -> Callable[[SupportBot, random.Random], SupportBot]:
    return lambda bot, _: replace(bot, **{name: getattr(bot, name) + step})


def _note(bot: SupportBot, chance: random.Random) -> SupportBot:
    page = chance.randrange(PAGES)
    return replace(bot, notes=tuple(count + (number == page) for number, count in enumerate(bot.notes)))


EDITS: dict[str, Callable[[SupportBot, random.Random], SupportBot]] = {
    "frontend": _counted("frontend"),
    "docs": _counted("docs"),
    "refactor": _counted("refactors"),
    "dependency bump": _counted("packages"),
    "three new cases": _counted("cases", 3),
    "new labels": _counted("labels"),
    "new check": _counted("checks"),
    "one page": _note,
    "prompt": _counted("wording"),
    "parsing bug": lambda bot, chance: replace(bot, misparses=True, refactors=chance.randrange(10**6)),
    "worse prompt": lambda bot, chance: replace(bot, guesses=True, wording=chance.randrange(10**3, 10**6)),
    "wrong page": lambda bot, chance: replace(bot, wrong_page=chance.randrange(PAGES)),
}
