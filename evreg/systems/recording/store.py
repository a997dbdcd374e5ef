"""Stored replies. Each is encrypted under a key derived from its request, so only who can make that can read it."""

import base64
import hashlib
import json
import os
import threading
import zlib
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from evreg.models.outcomes import RecordedCall

LIFETIME = timedelta(days=30)  # providers drift, even where a model keeps its name
_NONCE_BYTES = 12


def has_expired(made: str) -> bool:
    return datetime.now(UTC) - datetime.fromisoformat(made) > LIFETIME


@cache
def load_cipher() -> Any:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM


class RequestKey(NamedTuple):
    """`name` is stored beside the reply, and tells nothing about `secret`."""

    name: str
    secret: bytes

    @classmethod
    def of(cls, *request: Any) -> "RequestKey":
        hashed = hashlib.sha512(json.dumps(request).encode()).digest()
        return cls(hashed[32:48].hex(), hashed[:32])

    def seal(self, plain: bytes) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = load_cipher()(self.secret).encrypt(nonce, zlib.compress(plain, 1), None)
        return base64.b64encode(nonce + sealed).decode()

    def unseal(self, sealed: str) -> Any:
        """The reply, or None if it is damaged."""
        from cryptography.exceptions import InvalidTag

        try:
            data = base64.b64decode(sealed)
            packed = load_cipher()(self.secret).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
            return json.loads(zlib.decompress(packed))
        except (InvalidTag, ValueError, zlib.error):
            return None


class ReplyStore:
    """The replies that one run may reuse, in a temporary database that spills to disk."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # an app's calls arrive on several threads
        self._database: Any = None  # until there is a reply

    def _open(self) -> None:
        import sqlite3

        load_cipher()
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE replies (name TEXT, sample TEXT, original TEXT, call TEXT)")
        self._database.execute("CREATE INDEX by_name ON replies (name, sample)")

    def add(self, calls: Iterable[RecordedCall], sample: str = "", original: str = "") -> None:
        """What is added first is preferred. `original` is the id of the run that first had this very sample."""
        usable = (call for call in calls if "key" in call and not has_expired(call["made"]))
        if rows := [(call["key"], sample, original, json.dumps(call)) for call in usable]:
            with self._lock:
                if not self._database:
                    self._open()
                self._database.executemany("INSERT INTO replies VALUES (?, ?, ?, ?)", rows)

    def find(self, key: RequestKey, sample: str, *, or_any: bool = True) -> list[tuple[RecordedCall, str]]:
        """The sample's stored replies to a request, or else any other's, each with its `original`."""
        if not self._database:
            return []
        query = "SELECT call, original FROM replies WHERE name = ?"
        with self._lock:
            rows = self._database.execute(f"{query} AND sample = ? ORDER BY rowid", (key.name, sample)).fetchall()
            if or_any and not rows:
                rows += self._database.execute(f"{query} LIMIT 20", (key.name,))
        return [(json.loads(call), original) for call, original in rows]

    def close(self) -> None:
        if self._database:
            self._database.close()
