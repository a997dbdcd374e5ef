"""Keeping the local ledger in step with the remote's: its records first, then ours that it lacks."""

import random
import re
import time
from collections.abc import Callable, Collection, Sequence
from typing import Literal

from evreg.errors import DamagedRecord, RemoteError
from evreg.ledger import layout
from evreg.ledger.layout import FETCHED, INCOMING, SHARED, Edit, Entry
from evreg.ledger.ledger import Ledger
from evreg.vcs.remotes import PARTIAL, Remote

# What to do when the remote has lost or changed something that we saw there.
OnRewrite = Literal["refuse", "accept", "restore"]
_PUSH_SECONDS = 300
_LOCKED_TRIES = 8
_CONTENTION = re.compile(rb"cannot lock ref|failed to (lock|update ref)")
_FEW_RECORDS = 400


class LedgerRewritten(DamagedRecord):
    """`tip` is what the remote has now."""

    def __init__(self, remote: Remote, fault: str, tip: str | None, good: str | None) -> None:
        seen = f" It was last seen intact at {good}." if good else ""
        super().__init__(
            f"the ledger on {remote} was rewound or rewritten: {fault}",
            fix=f"A ledger only ever grows, so evreg will not use this one.{seen} Find out who did it, then:\n"
            "  to send back the records that it lost:  evreg push --restore\n"
            "  to take it as it now is:                evreg pull --accept-rewrite\n"
            "If a commit edited or deleted files, revert that commit. `evreg verify` lists the damage.",
        )
        self.tip = tip


class Sync:
    def __init__(self, ledger: Ledger, remote: Remote) -> None:
        self.ledger, self.store, self.remote = ledger, ledger.store, remote

    def fetch(self, on_rewrite: OnRewrite = "refuse", *, history: bool = False) -> list[Entry]:
        """Returns the records that arrived. Their contents are left on the remote until they are read."""
        with self.store.exchanging():
            arrived = self._fetch(on_rewrite, history=history)
        self.store.before_first_read = None
        if arrived:
            self.store.tidy()
        return arrived

    def _download(self, history: bool) -> str | None:
        store = self.store
        if history:
            depth = ["--unshallow"] if store.is_shallow else []
        else:
            depth = [] if store.tip(FETCHED) or store.tip(INCOMING) else ["--depth=1"]
        found = self.remote.fetch(store.git, [f"+{SHARED}:{INCOMING}"], "--filter=blob:none", *depth, more=PARTIAL)
        store.forget_tips()
        store.asked_mark.touch()
        return store.tip(INCOMING) if found else None

    def _fetch(self, on_rewrite: OnRewrite, *, history: bool = False) -> list[Entry]:
        store = self.store
        new, old = self._download(history), store.tip(FETCHED)
        if new == old and (store.tip(SHARED) or not new):
            return []
        edits = store.edits(old, new)
        fault = next(layout.faults(edits, self.ledger.last_position(FETCHED)), None)
        if fault and (on_rewrite == "refuse" or (on_rewrite == "restore" and not self._can_restore(edits, new))):
            raise LedgerRewritten(self.remote, fault if new else f"the branch {layout.BRANCH} is gone", new, old)
        if fault and on_rewrite == "restore":
            store.obtain([edit.blob for edit in store.edits(new, old) if edit.status == "A"])
        with store.locked():
            self._replay(new, old if fault and on_rewrite == "accept" else new)
            store.move(FETCHED, new)
        # Records are small. Taking a few now saves a trip for each that is read later.
        small = [edit.blob for edit in edits if edit.status == "A" and edit.path.endswith(".json")]
        if len(set(small)) <= _FEW_RECORDS:
            store.obtain(small)
        return layout.appended(edits)

    def _can_restore(self, edits: Sequence[Edit], new: str | None) -> bool:
        """Appending mends a ledger that is shorter than it was, but not one with edits or holes."""
        edited = any(edit.status not in "AD" for edit in edits)
        return not edited and not any(layout.faults(self.store.edits(None, new), 0))

    def _replay(self, new: str | None, since: str | None, without: Collection[str] = ()) -> None:
        """Put what we have added `since` a commit on top of the remote's tip, at the next positions."""
        store, ours = self.store, self.store.tip(SHARED)
        if ours and since == new and not without:
            if store.git.is_ancestor(new, ours) if new else not store.is_shallow:
                return
        added = {edit.path: edit.blob for edit in store.edits(new, ours) if edit.status == "A"} if ours else {}
        added = {path: blob for path, blob in added.items() if not any(name in path for name in without)}
        logged = layout.entries_under("log/", added)
        # A record that the remote has, at whatever position, is not sent again.
        logged = [entry for entry in logged if layout.record_path(entry.kind, entry.id) in added]
        if since != new:
            added, logged = self._never_pushed(added, logged, since)
        if not logged:
            store.move(SHARED, new)
            return
        first = (self.ledger.last_position(new) if new else 0) + 1
        positions = {entry.id: position for position, entry in enumerate(logged, first)}
        blobs = {}
        for path, blob in added.items():
            if not (entry := layout.parse_entry(path)):
                blobs[path] = blob
            elif entry.id in positions:
                blobs[layout.moved(path, entry, positions[entry.id])] = blob
        lines = [f"{entry.kind} {entry.id}" for entry in logged]
        message = "\n".join(lines if len(lines) == 1 else [f"{len(lines)} records", "", *lines])
        store.commit(SHARED, new, message, blobs, "--force")

    def _never_pushed(
        self, added: dict[str, str], logged: Sequence[Entry], since: str | None
    ) -> tuple[dict[str, str], list[Entry]]:
        """Leave out what the remote once had, so that the next push does not undo a deliberate removal."""
        once = self.store.files(since) if since else {}
        kept = [entry for entry in logged if layout.record_path(entry.kind, entry.id) not in once]
        cited = {layout.object_path(name) for stored in self.ledger.load_any(kept) for name in stored.record.objects()}
        return {path: blob for path, blob in added.items() if path not in once or path in cited}, kept

    def _keep_local(self, entries: Sequence[Entry]) -> None:
        """Move records that were never pushed to the local branch, which no push reads."""
        for stored in self.ledger.load_any(entries):
            self.ledger.append(stored.record, signature=self.ledger.signature(stored.id), local=True)
        with self.store.locked():
            base = self.store.tip(FETCHED)
            self._replay(base, base, without=[entry.id for entry in entries])

    def push(
        self,
        prepare: Callable[[Sequence[Entry]], None],
        hold_back: Callable[[Sequence[Entry]], list[Entry]],
        catch_up: Callable[[], None],
        *,
        restore: bool = False,
    ) -> list[Entry]:
        """Returns the records sent. `prepare` is told of each before it goes, to upload its evidence.

        After each fetch, `catch_up` may add records, and `hold_back` picks those that may not follow the remote's.
        """
        deadline, prepared, stalls, tries = time.monotonic() + _PUSH_SECONDS, set[str](), 0, 0
        self.store.before_first_read = None
        with self.store.exchanging():
            self._fetch("restore" if restore else "refuse")
            while True:
                catch_up()
                base, ours = self.store.tip(FETCHED), self.store.tip(SHARED)
                if not (entries := self._outgoing(base, ours)):
                    return []
                if held := hold_back(entries):
                    self._keep_local(held)
                    continue
                prepare([entry for entry in entries if entry.id not in prepared])
                prepared.update(entry.id for entry in entries)
                done = self.remote.push(self.store.git, [f"{ours}:{SHARED}"])
                if not done.returncode:
                    self.store.move(FETCHED, ours)
                    return entries
                tries += 1
                time.sleep(random.uniform(0, min(0.05 * 2**tries, 3)))
                self._fetch("refuse")
                stalls = stalls + 1 if self.store.tip(FETCHED) == base else 0
                # If nobody got in ahead of us, we were refused for some other reason than a race.
                if stalls > (_LOCKED_TRIES if _CONTENTION.search(done.stdout + done.stderr) else 0):
                    raise self.remote.failure("push to", done)
                if time.monotonic() > deadline:
                    raise RemoteError(f"others kept pushing to {self.remote} first", fix="Nothing is lost. Push again.")

    def _outgoing(self, base: str | None, ours: str | None) -> list[Entry]:
        edits = self.store.edits(base, ours)
        if fault := next(layout.faults(edits, self.ledger.last_position(FETCHED)), None):
            raise DamagedRecord(f"the local ledger is damaged: {fault}", fix="Inspect it with: evreg verify")
        return layout.appended(edits)
