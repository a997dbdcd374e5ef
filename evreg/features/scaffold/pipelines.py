"""The files that `init --ci` writes."""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from evreg.features.scaffold import gitlab_config
from evreg.features.scaffold.install_source import install_source

HOSTS = ("github", "gitlab")
NEXT_STEPS = {
    "github": "make the `evreg` check required, and add your model's keys as secrets and to the workflow",
    "gitlab": "set EVREG_GITLAB_TOKEN with 'Protect variable' cleared, require pipelines to succeed, add a schedule",
}
_TEMPLATES = Path(__file__).parent / "templates/ci"


def pipeline_path(host: str, top: Path) -> str:
    if host == "github":
        return ".github/workflows/evreg.yml"
    main = top / gitlab_config.MAIN
    return ".gitlab/evreg.yml" if main.exists() and b"evreg-gate:" not in main.read_bytes() else gitlab_config.MAIN


def pipeline_files(host: str, top: Path, root: str, branch: str, install_from: str | None) -> Iterator[tuple[str, str]]:
    """Paths from the top of the repository, and their text. `root` is the project's folder."""
    values = {
        "BRANCH": json.dumps(branch),
        "FOLDER": json.dumps(root or "."),
        "CD": json.dumps(f"cd {shlex.quote(root or '.')}"),
        "PREFIX": f"/{root}".rstrip("/").replace(" ", "\\ "),
        "PIPELINE": pipeline_path(host, top),
        "REQUIREMENT": json.dumps(install_source(install_from)),
        "STAGE": json.dumps(gitlab_config.stage_for_our_jobs(top)) if host == "gitlab" else "",
    }
    for path, template in ((values["PIPELINE"], f"{host}.yml"), (f".{host}/CODEOWNERS.example", "CODEOWNERS")):
        text = (_TEMPLATES / template).read_text(encoding="utf-8")
        yield path, re.sub(r"__([A-Z]+)__", lambda match: values[match[1]], text)
