"""Input past a stated limit is refused by the installed command, within a cap on memory and processor time."""

import io
import resource
import zipfile

import pytest

from tests.support.loading import WRITERS
from tests.support.repos import CASES, SUITE, cases

MEMORY, SECONDS = 2**29, 20


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


def aliases():
    levels = (f"  l{n}: &l{n} [{', '.join([f'*l{n - 1}' if n else 'x'] * 10)}]\n" for n in range(12))
    return "- input: q\n" + "".join(levels)


def swollen_workbook():
    packed = io.BytesIO(WRITERS["cases.xlsx"](cases(1)))
    with (
        zipfile.ZipFile(packed, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/pad.xml", "w") as pad,
    ):
        for _ in range(300):
            pad.write(bytes(2**20))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cases.yaml", aliases, "alias"),
        ("cases.yaml", lambda: "- input: " + "[" * 100_000 + "]" * 100_000, "nest"),
        ("cases.jsonl", lambda: '{"input": ' + "[" * 100_000 + "]" * 100_000 + "}", "nest"),
        ("cases.csv", lambda: ",".join(["input", *map("c{}".format, range(2000))]), "columns"),
        (
            "cases.csv",
            lambda: ",".join(["input", *map("c{}".format, range(999))]) + ("\nq" + ",xy" * 999) * 10_001,
            "cells",
        ),
        ("cases.xlsx", swollen_workbook, "256 MiB"),
    ],
)
def test_a_file_that_would_swell(repo, name, content, cause):
    repo.project(suite={"cases": name}).commit({f"suites/qa/{name}": content()})
    done = repo.process("run", preexec_fn=capped)
    assert (done.code, name in done.err, cause in done.err) == (2, True, True), done


@pytest.mark.parametrize("command", ["label", "coverage --risks", "add-case", "import --suite other"])
def test_a_huge_file_that_a_command_names_is_refused_unread(repo, command):
    repo.project().commit()
    with (repo.path.parent / "huge.json").open("wb") as file:
        file.truncate(2**30)
    done = repo.process(*command.split(), "../huge.json", preexec_fn=capped)
    assert (done.code, "512 MiB" in done.err) == (2, True), done


@pytest.mark.slow
def test_a_huge_file_is_refused_unread(repo):
    repo.project().commit()
    with (repo.path / CASES).open("wb") as file:
        file.truncate(MEMORY + 2**20)
    done = repo.process("run", preexec_fn=capped)
    assert (done.code, "512 MiB" in done.err) == (2, True), done

    repo.branch().commit()
    done = repo.process("diff", "HEAD", "main", preexec_fn=capped)
    assert (done.code, "512 MiB" in done.err) == (2, True), done


def test_an_endless_output_or_regex_costs_one_case(repo):
    endless = {"command": ["sh", "-c", "grep -q c000 && exec yes || printf %060db 0"]}
    repo.project(cases(2), system=endless).update(SUITE, checks=[{"type": "regex", "pattern": "(0|00)+$"}]).commit()
    done = repo.process("run", "--json", preexec_fn=capped)
    assert done.json["runs"][0]["metrics"]["regex"]["errors"] == 2
