"""`evreg init`: scaffold a project, its first signer, and the Git diff driver."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import yaml

from evreg.console import options as o
from evreg.console.commands import EVERY_DAY, command
from evreg.errors import DefinitionError, UsageError, suggest
from evreg.features.scaffold.example import example_root
from evreg.features.scaffold.pipelines import INCLUDED_PIPELINE, NEXT_STEPS, pipeline_files
from evreg.models.base import Result
from evreg.project.documents import decode
from evreg.project.project import CONFIG, SIGNERS, parse_policy
from evreg.vcs import signing
from evreg.workflows.session import Session

TEMPLATES = Path(__file__).parent / "templates"
_CARD = "reports/model-card.md.j2"


class Initialised(Result):
    written: list[str]
    next_steps: list[str]


@dataclass
class Scaffold:
    root: Path
    written: list[str] = field(default_factory=list)

    def create(self, name: str, content: str) -> None:
        if not (path := self.root / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content, encoding="utf-8")
            self.written.append(name)

    def add_line(self, name: str, line: str) -> None:
        path = self.root / name
        data = path.read_bytes() if path.exists() else b""
        if line.encode() not in data.splitlines():
            with path.open("ab") as file:
                file.write((b"\n" if data and not data.endswith(b"\n") else b"") + f"{line}\n".encode())
            self.written += [] if name in self.written else [name]


def _starter_files(root: Path) -> Iterator[tuple[str, str]]:
    dvc_config = root / ".dvc/config"
    has_dvc_remote = dvc_config.exists() and re.search(r"^\s*remote\s*=", dvc_config.read_text(), re.MULTILINE)
    for path in sorted((TEMPLATES / "project").rglob("*")):
        if path.is_file() and path.suffix != ".pyc":
            name = re.sub("^evreg/", ".evreg/", path.relative_to(TEMPLATES / "project").as_posix())
            text = path.read_text(encoding="utf-8")
            # DVC's remote is then the default. Only the user can say that it may hold personal data.
            yield name, text.replace("\nevidence: git", "\n# evidence: dvc") if has_dvc_remote else text


def _let_approve_alone(scaffold: Scaffold, policy: str, name: str) -> None:
    """Raises, and edits nothing, unless the file is a policy that lines can be added to."""
    text = decode((scaffold.root / policy).read_bytes(), policy)
    settings = {
        "owner": yaml.safe_dump({"owner": name}, allow_unicode=True).strip(),
        "self_approval": "self_approval: true # remove this once there is a second signer",
    }
    lines = [line for key, line in settings.items() if key not in parse_policy(text, policy).model_fields_set]
    parse_policy("\n".join([text, *lines]), policy)
    for line in lines:
        scaffold.add_line(policy, line)


def _add_signer(scaffold: Scaffold, name: str, public_key: str) -> list[str]:
    first = not (scaffold.root / SIGNERS).exists()
    scaffold.add_line(SIGNERS, f'{name} namespaces="{signing.NAMESPACE}" {public_key}')
    if not first:
        return ["ask an existing signer to approve this change"]
    # The only signer must be able to approve their own work, or nobody could.
    steps = []
    for path in sorted(scaffold.root.glob("policies/**/*.y*ml")):
        policy = path.relative_to(scaffold.root).as_posix()
        try:
            _let_approve_alone(scaffold, policy, name)
        except DefinitionError:
            steps.append(f"add `self_approval: true` to {policy} while you are the only signer, then: evreg lint")
    return steps


def _view(result: Initialised) -> Iterator[str]:
    yield from [f"wrote {path}" for path in result.written] or ["Everything is already in place."]
    if result.next_steps:
        yield from ("", "Next", *(f"  {step}" for step in result.next_steps))


@command(EVERY_DAY, _view)
def init(
    key: Annotated[Path | None, o.option("FILE", "Make this SSH key's owner a signer of approvals.")] = None,
    signer: Annotated[str | None, o.option("EMAIL", "Whose key that is.", unset="Git's user.email")] = None,
    diff_driver: Annotated[bool, o.flag("Make `git diff` show JSONL suites case by case.")] = False,
    ci: Annotated[str | None, o.option("github|gitlab", "Write a complete pipeline for this host.")] = None,
    install_from: Annotated[
        str | None, o.option("SOURCE", "Where that pipeline gets evreg: git+URL@COMMIT.", unset="where this did")
    ] = None,
) -> Initialised:
    """Set up a project that works at once, or add to one. No file is overwritten.

    Example: evreg init --key ~/.ssh/id_ed25519.pub
    """
    if ci and ci not in NEXT_STEPS:
        raise UsageError(f"unknown CI host '{ci}'", fix=suggest(ci, NEXT_STEPS))
    if (signer and not key) or (install_from and not ci):
        raise UsageError("--signer is for --key, and --install-from for --ci", fix="Add the option that it is for.")
    session = Session(fetch=False)
    # In a folder of an existing project, that project is added to. Anywhere else, the folder becomes the root.
    existing = session.top / session.root
    fresh = not (existing / CONFIG).exists()
    scaffold = Scaffold(session.cwd if fresh else existing)
    public_key = signing.public_key(session.cwd / key.expanduser()) if key else None
    name = signer or session.git.maybe("config", "user.email") or ""
    if public_key and not re.fullmatch(r'[^\s,"*?]+', name):
        fix = "Pass --signer EMAIL, as it appears in their commits."
        raise UsageError("the signer needs a name without spaces", fix=fix)
    # Before the first commit no branch exists, but HEAD names the one that it will make.
    unborn = None if session.git.commit("HEAD") else session.git.maybe("symbolic-ref", "--short", "HEAD")
    branch = unborn or session.history.default_name()
    # It may have to stop and ask, so it is made before anything is written.
    root = "/".join(scaffold.root.relative_to(session.top).parts)
    pipeline = dict(pipeline_files(ci, session.top, root, branch, install_from)) if ci else {}
    for path, content in _starter_files(scaffold.root) if fresh else ():
        scaffold.create(path, content)
    # Whoever asks an existing project for a signer, a pipeline or the driver gets only that.
    if (fresh or not (key or ci or diff_driver)) and not any((scaffold.root / _CARD).parent.glob("*.j2")):
        scaffold.create(_CARD, (example_root() / _CARD).read_text(encoding="utf-8"))
    steps = _add_signer(scaffold, name, public_key) if public_key else []
    for path, content in pipeline.items():
        scaffold.create(os.path.relpath(session.top / path, scaffold.root), content)
    if INCLUDED_PIPELINE in pipeline:
        steps.append(f"include {INCLUDED_PIPELINE} from .gitlab-ci.yml: `include: [{INCLUDED_PIPELINE}]`")
    if diff_driver:
        scaffold.add_line(".gitattributes", "suites/**/*.jsonl diff=evreg")
        session.git.raw("config", "diff.evreg.textconv", "evreg textconv")
        session.git.raw("config", "diff.evreg.xfuncname", "^case.*")
    steps += [NEXT_STEPS[ci]] if ci else []
    steps += ["evreg gate --run"] if fresh else []
    commit = ["git add -A && git commit -m 'Set up evreg'"] if scaffold.written else []
    return Initialised(written=scaffold.written, next_steps=commit + steps)
