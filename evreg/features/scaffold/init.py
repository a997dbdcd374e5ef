"""Scaffold a project, its first signer, and the Git diff driver."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from evreg.errors import UsageError, suggest
from evreg.features.scaffold.example import example_root
from evreg.features.scaffold.pipelines import HOSTS, NEXT_STEPS, pipeline_files
from evreg.models.base import Result
from evreg.project.documents import parse_yaml
from evreg.project.project import CONFIG, SIGNERS
from evreg.vcs import signing
from evreg.workflows.session import Session

TEMPLATES = Path(__file__).parent / "templates"
_CARD = "reports/model-card.md.j2"
_ATTRIBUTES = "suites/**/*.jsonl diff=evreg"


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
        text = path.read_text(encoding="utf-8") if path.exists() else ""
        if line not in text.splitlines():
            with path.open("a", encoding="utf-8") as file:
                file.write(("\n" if text and not text.endswith("\n") else "") + f"{line}\n")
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


def _add_card(scaffold: Scaffold) -> None:
    if not any((scaffold.root / _CARD).parent.glob("*.j2")):
        scaffold.create(_CARD, (example_root() / _CARD).read_text(encoding="utf-8"))


def _add_signer(scaffold: Scaffold, name: str, public_key: str) -> list[str]:
    first = not (scaffold.root / SIGNERS).exists()
    scaffold.add_line(SIGNERS, f'{name} namespaces="{signing.NAMESPACE}" {public_key}')
    if not first:
        return ["ask an existing signer to approve this change"]
    # The only signer must be able to approve their own work, or nobody could.
    for path in sorted((scaffold.root / "policies").glob("*.y*ml")):
        text, policy = path.read_text(encoding="utf-8-sig"), f"policies/{path.name}"
        if text.lstrip().startswith("{"):
            return [f"add `self_approval: true` to {policy} while you are the only signer"]
        written = parse_yaml(text, policy) or {}
        if "owner" not in written:
            scaffold.add_line(policy, f"owner: {name}")
        if "self_approval" not in written:
            scaffold.add_line(policy, "self_approval: true # remove this once there is a second signer")
    return []


def _add_diff_driver(session: Session, scaffold: Scaffold) -> None:
    scaffold.add_line(".gitattributes", _ATTRIBUTES)
    session.git.raw("config", "diff.evreg.textconv", "evreg textconv")
    session.git.raw("config", "diff.evreg.xfuncname", "^case.*")


def _pipeline(session: Session, scaffold: Scaffold, host: str, install_from: str | None) -> dict[str, str]:
    root = "/".join(scaffold.root.relative_to(session.top).parts)
    return dict(pipeline_files(host, session.top, root, session.history.default_name(), install_from))


def _add_pipeline(session: Session, scaffold: Scaffold, host: str, files: dict[str, str]) -> list[str]:
    for path, content in files.items():
        scaffold.create(os.path.relpath(session.top / path, scaffold.root), content)
    included = (path for path in files if path.startswith(".gitlab/") and path.endswith(".yml"))
    return [*(f"include {path} from .gitlab-ci.yml: `include: [{path}]`" for path in included), NEXT_STEPS[host]]


def init(
    *,
    key: Path | None = None,
    signer: str | None = None,
    diff_driver: bool = False,
    ci: str | None = None,
    install_from: str | None = None,
) -> Initialised:
    """In a folder of an existing project, that project is added to. Anywhere else, the folder becomes the root."""
    if ci and ci not in HOSTS:
        raise UsageError(f"unknown CI host '{ci}'", fix=suggest(ci, HOSTS))
    session = Session(fetch=False)
    existing = session.top / session.root
    fresh = not (existing / CONFIG).exists()
    scaffold = Scaffold(session.cwd if fresh else existing)
    public_key = signing.public_key(session.cwd / key.expanduser()) if key else None
    name = signer or session.git.maybe("config", "user.email") or ""
    if public_key and not re.fullmatch(r'[^\s,"*?]+', name):
        raise UsageError(
            "the signer needs a name without spaces", fix="Pass --signer EMAIL, as it appears in their commits."
        )
    # It may have to stop and ask, so it is made before anything is written.
    pipeline = _pipeline(session, scaffold, ci, install_from) if ci else {}
    for path, content in _starter_files(scaffold.root) if fresh else ():
        scaffold.create(path, content)
    # Whoever asks an existing project for a signer, a pipeline or the driver gets only that.
    if fresh or not (key or ci or diff_driver):
        _add_card(scaffold)
    advice = _add_signer(scaffold, name, public_key) if public_key else []
    advice += _add_pipeline(session, scaffold, ci, pipeline) if ci else []
    if diff_driver:
        _add_diff_driver(session, scaffold)
    steps = ["git add -A && git commit -m 'Set up evreg'"] if scaffold.written else []
    return Initialised(written=scaffold.written, next_steps=[*steps, *advice, *(["evreg gate --run"] if fresh else [])])
