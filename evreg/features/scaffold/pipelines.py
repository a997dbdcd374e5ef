"""The files that `init --ci` writes."""

import json
import re
import shlex
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

from evreg import __version__
from evreg.vcs.git import without_credentials

HOSTS = ("github", "gitlab")
NEXT_STEPS = {
    "github": "make the `evreg` check required, and give the `evreg-review` environment its reviewers and key",
    "gitlab": "set the variable EVREG_GITLAB_TOKEN, require pipelines to succeed, and add a pipeline schedule",
}
_TEMPLATES = Path(__file__).parent / "templates/ci"
_GITLAB_MAIN = ".gitlab-ci.yml"


def _requirement() -> str:
    """CI installs the evreg that wrote its pipeline."""
    origin = json.loads(distribution("evreg").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin and not origin["url"].startswith("file:"):
        return f"git+{without_credentials(origin['url'])}@{origin['vcs_info']['commit_id']}"
    return f"evreg=={__version__}"


def pipeline_path(host: str, top: Path) -> str:
    if host == "github":
        return ".github/workflows/evreg.yml"
    main = top / _GITLAB_MAIN
    return ".gitlab/evreg.yml" if main.exists() and b"evreg-gate:" not in main.read_bytes() else _GITLAB_MAIN


def pipeline_files(host: str, top: Path, root: str, branch: str) -> Iterator[tuple[str, str]]:
    """Paths from the top of the repository, and their text. `root` is the project's folder."""
    values = {
        "BRANCH": json.dumps(branch),
        "FOLDER": json.dumps(root or "."),
        "CD": json.dumps(f"cd {shlex.quote(root or '.')}"),
        "PREFIX": f"/{root}".rstrip("/").replace(" ", "\\ "),
        "PIPELINE": pipeline_path(host, top),
        "REQUIREMENT": json.dumps(_requirement()),
    }
    for path, template in ((values["PIPELINE"], f"{host}.yml"), (f".{host}/CODEOWNERS.example", "CODEOWNERS")):
        text = (_TEMPLATES / template).read_text(encoding="utf-8")
        yield path, re.sub(r"__([A-Z]+)__", lambda match: values[match[1]], text)
