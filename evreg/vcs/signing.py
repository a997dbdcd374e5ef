"""SSH signatures over records, through ssh-keygen."""

import base64
import re
import subprocess
import tempfile
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from evreg.errors import UsageError

NAMESPACE = "evreg"


def _ssh_keygen(*args: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["ssh-keygen", *args], input=stdin, capture_output=True, check=False)
    except FileNotFoundError as error:
        raise UsageError("ssh-keygen is not installed", fix="Install the OpenSSH client.") from error


def _with_key(key: Path, *args: str, stdin: bytes = b"") -> str:
    done = _ssh_keygen(*args, "-f", str(key.expanduser()), stdin=stdin)
    if done.returncode:
        raise UsageError(
            f"cannot use this key: {done.stderr.decode(errors='replace').strip()}",
            where=str(key),
            fix="Name an SSH private key that only you can read (chmod 600).",
        )
    return done.stdout.decode().strip()


def sign(data: bytes, key: Path) -> str:
    return _with_key(key, "-Y", "sign", "-n", NAMESPACE, stdin=data) + "\n"


def public_key(key: Path) -> str:
    """The key's type and value, as allowed_signers lists them."""
    published = key.expanduser() if key.suffix == ".pub" else Path(f"{key.expanduser()}.pub")
    line = published.read_text() if published.is_file() else _with_key(key, "-y")
    return " ".join(line.split()[:2])


def _check(data: bytes, signature: str, allowed_signers: str, *args: str) -> subprocess.CompletedProcess[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        signers_file, signature_file = Path(folder, "signers"), Path(folder, "signature")
        signers_file.write_text(allowed_signers, encoding="utf-8")
        signature_file.write_text(signature, encoding="utf-8")
        return _ssh_keygen("-Y", *args, "-f", str(signers_file), "-s", str(signature_file), stdin=data)


def is_intact(data: bytes, signature: str) -> bool:
    """Whether some key, trusted or not, signed exactly these bytes."""
    return _check(data, signature, "", "check-novalidate", "-n", NAMESPACE).returncode == 0


def lists_key_of(allowed_signers: str, signature: str) -> bool:
    """A signature carries its public key, and that key's authority if it has one. Nothing is verified here."""
    try:
        carried = base64.b64decode(re.sub("-----.*?-----", "", signature))
        return any(base64.b64decode(key) in carried for key in re.findall(r"\sAAAA[\w+/]+=*", allowed_signers))
    except ValueError:
        return False


@lru_cache(maxsize=4096)
def signers_of(data: bytes, signature: str | None, allowed_signers: str, at: datetime | None = None) -> tuple[str, ...]:
    """The listed names whose key signed exactly these bytes. A key's dates are judged `at` a time, or now."""
    if not signature:
        return ()
    names: list[str] = []
    # Line by line, because ssh-keygen stops at a key's first entry and one key may have several names.
    for entry in (f"{line}\n" for line in allowed_signers.splitlines() if lists_key_of(line, signature)):
        # Only where it matters, since OpenSSH before 8.7 lacks verify-time.
        dated = at and re.search("valid-(before|after)=|cert-authority", entry, re.IGNORECASE)
        when = [f"-Overify-time={at.astimezone():%Y%m%d%H%M%S}"] if at and dated else []
        for name in _check(data, signature, entry, "find-principals", *when).stdout.decode().split():
            if _check(data, signature, entry, "verify", "-n", NAMESPACE, "-I", name, *when).returncode == 0:
                names.append(name)
    return tuple(dict.fromkeys(names))
