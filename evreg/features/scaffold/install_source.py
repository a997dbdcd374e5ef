"""Where a pipeline installs evreg from. Never the public index: whoever holds the name there would run in CI."""

import filecmp
import json
import re
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

import evreg
from evreg.errors import UsageError
from evreg.vcs.git import Git, without_credentials

_PACKAGE = Path(evreg.__file__).parent
_PINNED = re.compile(
    r"(evreg(\[[\w,]+\])? ?@ ?)?(git\+\S+@([0-9a-f]{40}|[0-9a-f]{64})(#\S+)?|https?://\S+#sha256=[0-9a-f]{64}|[^:]+\.whl)"
)
_HOW = (
    "Say where CI can get it: --install-from git+https://HOST/PATH.git@COMMIT, with the commit's full id. "
    "A wheel in this repository will do too, and so will an archive's URL that ends in #sha256=HASH."
)


def _over_https(url: str) -> str | None:
    """CI has neither this machine's folders nor its SSH keys."""
    if ssh := re.fullmatch(r"ssh://(?:[^@/]+@)?([^:/]+)(?::\d+)?/(.+)|[^@/:]+@([^:/]+):/?(.+)", url):
        return "https://" + "/".join(filter(None, ssh.groups()))
    return without_credentials(url) if url.startswith(("https://", "http://")) else None


def _from_clone(folder: Path, commit: str | None) -> str | None:
    """The remote of the clone that evreg was installed from, if that has the very code which is running."""
    if not (folder / ".git").exists():
        return None
    git = Git(folder)
    if commit is None:
        sources = (file.relative_to(_PACKAGE) for file in _PACKAGE.rglob("*.py") if "_example" not in file.parts)
        _, differing, lacking = filecmp.cmpfiles(_PACKAGE, folder / "evreg", list(sources), shallow=False)
        if differing or lacking or git.maybe("status", "--porcelain", "--", "evreg", "pyproject.toml") != "":
            return None
        commit = git.commit("HEAD")
    for name in git.remote_names if commit else ():
        url = _over_https(dict(git.settings)[f"remote.{name}.url"])
        if url and git.maybe("for-each-ref", "--count=1", f"--contains={commit}", f"refs/remotes/{name}/"):
            return f"git+{url}@{commit}"
    return None


def _as_installed() -> str | None:
    origin = json.loads(distribution("evreg").read_text("direct_url.json") or "{}")
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    if url.startswith("file:"):
        return _from_clone(Path(unquote(urlsplit(url).path)), commit)
    inner = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    if commit and _over_https(url):
        return f"git+{_over_https(url)}@{commit}{inner}"
    checksum = origin.get("archive_info", {}).get("hashes", {}).get("sha256")
    return f"{without_credentials(url)}#sha256={checksum}" if checksum else None


def install_source(given: str | None) -> str:
    """What pip is asked for: what the user gave, or else the very evreg that is running."""
    if given is None:
        if found := _as_installed():
            return found
        raise UsageError("this evreg was not installed from a commit that CI could fetch", fix=_HOW)
    if not _PINNED.fullmatch(given):
        raise UsageError(f"'{without_credentials(given)}' does not name one exact evreg", fix=_HOW)
    if re.search(r"https?://[^/]*@", given):
        raise UsageError("--install-from holds a credential, which would be committed", fix="Leave it out.")
    return given
