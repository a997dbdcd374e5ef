"""Canonical bytes and digests. The scheme is specified in docs/reference/format.md."""

import hashlib
import json
from typing import Any

# ASCII escapes keep lone surrogates, which real outputs contain.
_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False, check_circular=False)

SHORT = 12


def canonical(value: Any) -> bytes:
    return _ENCODER.encode(value).encode("ascii")


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(value: Any) -> str:
    return digest_bytes(canonical(value))


def digest_settings(value: Any) -> str:
    """Digest typed settings, in which 0 and 0.0 say the same."""
    return digest(_whole_numbers(value))


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def short(identifier: str) -> str:
    return identifier[:SHORT]
