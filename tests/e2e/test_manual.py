"""The manual says what the product does."""

import re
import shlex

import pytest

from evreg.models.config import Config
from evreg.models.policy import Policy
from evreg.models.risks import RiskRegister
from evreg.models.rubric import Rubric
from evreg.models.suite import SuiteFile
from evreg.project.documents import parse_yaml
from tests.support import ROOT
from tools import command_reference

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = command_reference.commands()
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_command_reference_is_current():
    assert command_reference.PAGE.read_text() == command_reference.page(), "Run: make docs"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_an_example_and_every_option_has_help(name):
    assert f"Example: evreg {name}" in COMMANDS[name].help
    assert [parameter.name for parameter in COMMANDS[name].params if not parameter.help] == []


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@each_page
def test_commands_and_options_exist(page):
    for name, rest in re.findall(
        r"(?:^|`|\$ |&& )evreg ((?:exp )?[a-z-]+)([^`&#|\n]*)", "\n".join(typed(page)), re.MULTILINE
    ):
        known = {"--help", *(option for parameter in COMMANDS[name].params for option in parameter.opts)}
        assert set(re.findall(r"(?<= )--[a-z-]+", rest)) <= known, f"evreg {name}{rest}"


def typed(page):
    return [*blocks(page, "sh"), *blocks(page, "shell"), *re.findall(r"`evreg [a-z][^`\n]*`", page.read_text())]


@each_page
def test_definitions_are_valid(page):
    for block in blocks(page, "yaml"):
        for heading, model in {
            "# .evreg/config": Config,
            "# policies/": Policy,
            r"# suites/\w+/suite": SuiteFile,
            "# suites/rubrics/": Rubric,
            "# suites/risks": RiskRegister,
        }.items():
            if re.match(heading, block):
                model.model_validate(parse_yaml(block, page.name))


def test_the_readmes_quick_start_and_the_python_example_work(repo, monkeypatch, capsys):
    (quick_start,) = [block for block in blocks(ROOT / "README.md", "sh") if block.startswith("evreg init")]
    repo.commit({"README.md": "An application."})
    for line in quick_start.splitlines():
        for command in line.partition("#")[0].split("&&"):
            program, *arguments = shlex.split(command)
            if program == "git":
                repo.git(*arguments)
            else:
                assert repo.evreg(*arguments).code == 0, command

    monkeypatch.chdir(repo.path)
    exec(blocks(ROOT / "docs/reference/python.md", "python")[0])
    assert capsys.readouterr().out == "smoke complete 1.0\n"
