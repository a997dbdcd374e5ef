"""Appending records, and finding them again. Everything read is checked against its hash."""

import heapq
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path

from evreg.errors import DamagedRecord, GitError, UsageError
from evreg.hashing import canonical, digest_bytes, short
from evreg.ledger import layout
from evreg.ledger.layout import LOCAL, SHARED, Entry
from evreg.ledger.store import Store
from evreg.models.records import FORMAT, KEY_LENGTH, IndexKey, R, Record, Run, Stored, history_key
from evreg.vcs import signing

_INSPECT = "Inspect the ledger with: evreg verify"
_TIDY_EVERY = 500


def encode_record(record: Record) -> bytes:
    return json.dumps(record.model_dump(), indent=1, sort_keys=True, allow_nan=False).encode() + b"\n"


def decode_record(data: bytes, model: type[R], where: str) -> R:
    try:
        fields = json.loads(data)
        if fields["format"] > FORMAT:
            raise UsageError(
                f"this record has format {fields['format']}, and this evreg reads up to {FORMAT}",
                where=where,
                fix="Upgrade evreg.",
            )
        return model.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedRecord("this is not a valid record", where=where, fix=_INSPECT) from error


def kind_of(model: type[Record]) -> str:
    kind: str = model.model_fields["kind"].default
    return kind


def _files(kind: str, name: str, data: bytes, objects: Mapping[str, bytes], signature: str | None) -> dict[str, bytes]:
    files = {layout.record_path(kind, name): data}
    files |= {layout.object_path(digest): content for digest, content in objects.items()}
    if signature:
        files[layout.signature_path(name)] = canonical({"format": FORMAT, "signature": signature}) + b"\n"
    return files


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store

    def append(
        self,
        record: R,
        objects: Mapping[str, bytes] | None = None,
        key: Path | None = None,
        *,
        signature: str | None = None,
        local: bool = False,
    ) -> Stored[R]:
        """Store a record with the objects that it cites, signed if a key or a ready signature is given."""
        self.store.home.require_writable()
        data = encode_record(record)
        identifier = digest_bytes(data)
        signature = signing.sign(data, key) if key else signature
        files = _files(record.kind, identifier, data, objects or {}, signature)
        branch = SHARED if record.shareable and not local else LOCAL
        with self.store.locked():
            try:
                entry = self._commit(branch, record, identifier, files)
            except GitError:
                # The Git process of a writer that was killed can outlive the lock, and move the branch.
                entry = self._commit(branch, record, identifier, files)
        if (entry.serial or entry.position) % _TIDY_EVERY == 0:
            self.store.tidy()
        return Stored(identifier, entry.position, record)

    def _commit(self, branch: str, record: Record, identifier: str, files: Mapping[str, bytes]) -> Entry:
        if self.store.blob_id(branch, layout.record_path(record.kind, identifier)):
            return next(entry for entry in self._backwards(branch) if entry.id == identifier)
        position = self.last_position(SHARED)
        if branch == SHARED:
            entry = Entry(position + 1, record.kind, identifier)
        else:
            serial = next((entry.serial for entry in self._backwards(LOCAL)), 0)
            entry = Entry(position, record.kind, identifier, serial=serial + 1)
        paths = (entry.log_path, *map(entry.index_path, record.index_keys()))
        listed = dict.fromkeys(paths, layout.ENTRY_CONTENT)
        self.store.commit(branch, self.store.tip(branch), f"{record.kind} {identifier}", {**files, **listed})
        return entry

    def _entries(self, branch: str, folder: str) -> list[Entry]:
        return list(filter(None, map(layout.parse_entry, self.store.names(branch, folder))))

    def _backwards(self, branch: str) -> Iterator[Entry]:
        for folder in reversed(self.store.names(branch, "log/")):
            entries = self._entries(branch, f"{folder}/")
            yield from sorted(entries, key=lambda entry: entry.serial or entry.position, reverse=True)

    def last_position(self, branch: str) -> int:
        return next((entry.position for entry in self._backwards(branch)), 0)

    def newest_first(self, kind: str | None = None) -> Iterator[Entry]:
        entries = heapq.merge(self._backwards(SHARED), self._backwards(LOCAL), reverse=True)
        return (entry for entry in entries if kind in (None, entry.kind))

    def has_index(self, name: str) -> bool:
        return bool(self.store.names(SHARED, f"index/{name}/"))

    def index(self, name: str) -> list[Entry]:
        """Every shared entry of one index."""
        folders = self.store.names(SHARED, f"index/{name}/")
        return [entry for folder in folders for entry in self._entries(SHARED, f"{folder}/")]

    def history(self, root: str, label: str) -> list[Entry]:
        """A suite's complete runs at any commit, oldest first. Each key starts with the `tree_key` of its run."""
        suffix = history_key("", root, label)
        return sorted(entry for entry in self.index("history") if entry.key.endswith(suffix))

    def newest_runs(self, most: int) -> list[Stored[Run]]:
        """Of every project and status, newest first."""
        return self.load(Run, list(islice(self.newest_first("run"), most)))

    def find(self, model: type[R], *keys: IndexKey, local: bool = False, newest: int = 0) -> list[Stored[R]]:
        """The records under any of the keys, oldest first. `local` adds drafts and partial runs.

        With `newest`, only so many are read.
        """
        entries = {
            entry.id: entry
            for key in keys
            for branch in ((SHARED, LOCAL) if local else (SHARED,))
            for entry in self._entries(branch, layout.index_folder(key))
            if entry.key == key[1][:KEY_LENGTH] and entry.kind == kind_of(model)
        }
        stored = self.load(model, sorted(entries.values())[-newest:])
        return [item for item in stored if not set(keys).isdisjoint(item.record.index_keys())]

    def load(self, model: type[R], entries: Sequence[Entry]) -> list[Stored[R]]:
        return self._load(entries, lambda _: model)

    def load_any(self, entries: Sequence[Entry]) -> list[Stored[Record]]:
        """Records of mixed kinds, in ledger order."""
        from evreg.ledger.kinds import KINDS

        return self._load(sorted(entries), lambda kind: KINDS.get(kind, Record))

    def _load(self, entries: Sequence[Entry], model_of: Callable[[str], type[R]]) -> list[Stored[R]]:
        paths = [layout.record_path(entry.kind, entry.id) for entry in entries]
        signatures = [layout.signature_path(entry.id) for entry in entries]
        contents = self._verified(paths, [entry.id for entry in entries], signatures)
        return [
            Stored(entry.id, entry.position, decode_record(data, model_of(entry.kind), f"{layout.BRANCH}:{path}"))
            for entry, path, data in zip(entries, paths, contents, strict=True)
        ]

    def by_prefix(self, model: type[R], prefix: str) -> Stored[R] | None:
        kind = kind_of(model)
        paths = {path for branch in (SHARED, LOCAL) for path in self.store.names(branch, f"{kind}s/{prefix[:2]}/")}
        ids = sorted(name for path in paths if (name := Path(path).stem).startswith(prefix))
        if len(ids) > 1:
            raise UsageError(f"'{prefix}' could be {' or '.join(map(short, ids))}", fix="Give more of the id.")
        if not ids:
            return None
        (unplaced,) = self.load(model, [Entry(0, kind, ids[0])])
        siblings = self.find(model, *islice(unplaced.record.index_keys(), 1), local=True)
        return next((stored for stored in siblings if stored.id == ids[0]), unplaced)

    def raw(self, stored: Stored[Record]) -> bytes:
        return self._verified([layout.record_path(stored.record.kind, stored.id)], [stored.id])[0]

    def files_of(self, stored: Stored[Record]) -> dict[str, bytes]:
        """By path: the record, the objects that it cites, and its signature."""
        digests = list(stored.record.objects())
        objects = dict(zip(digests, self.objects(digests), strict=True))
        return _files(stored.record.kind, stored.id, self.raw(stored), objects, self.signature(stored.id))

    def objects(self, digests: Sequence[str]) -> list[bytes]:
        return self._verified([layout.object_path(digest) for digest in digests], digests)

    def signature(self, identifier: str) -> str | None:
        path = layout.signature_path(identifier)
        (data,) = self._read([path])
        try:
            return None if data is None else str(json.loads(data)["signature"])
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedRecord("this is not a signature", where=f"{layout.BRANCH}:{path}", fix=_INSPECT) from error

    def signers(self, stored: Stored[Record], allowed_signers: str) -> tuple[str, ...]:
        return signing.signers_of(self.raw(stored), self.signature(stored.id), allowed_signers)

    def signers_then(self, stored: Stored[Record], allowed_signers: str) -> tuple[str, ...]:
        """As `signers`, but a key that has expired since the record was made still counts."""
        made = datetime.fromisoformat(stored.record.created)
        return signing.signers_of(self.raw(stored), self.signature(stored.id), allowed_signers, made)

    def _read(self, paths: Sequence[str], along: Sequence[str] = ()) -> list[bytes | None]:
        shared = self.store.read(SHARED, paths, along)
        local = iter(self.store.read(LOCAL, [path for path, data in zip(paths, shared, strict=True) if data is None]))
        return [next(local) if data is None else data for data in shared]

    def _verified(self, paths: Sequence[str], digests: Sequence[str], along: Sequence[str] = ()) -> list[bytes]:
        contents = []
        for path, digest, data in zip(paths, digests, self._read(paths, along), strict=True):
            if data is None or digest_bytes(data) != digest:
                what = "is missing" if data is None else "does not match its hash"
                raise DamagedRecord(f"damaged ledger: {path} {what}", fix=_INSPECT)
            contents.append(data)
        return contents
