"""`evreg verify`: check that the ledger and its evidence are what they claim to be."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Annotated

from evreg.console import options as o
from evreg.console.commands import SHARING, command
from evreg.describe import count
from evreg.errors import DamagedRecord, UsageError
from evreg.features.audit.inspection import Inspection, Verification, named
from evreg.hashing import digest_bytes, short
from evreg.ledger import layout
from evreg.ledger.evidence_remotes import Records, shards_of
from evreg.ledger.kinds import KINDS
from evreg.ledger.layout import BRANCH, FETCHED, LOCAL, SHARED, Edit, Entry
from evreg.ledger.privacy import privacy_checks
from evreg.ledger.store import NotFetched
from evreg.ledger.sync import LedgerRewritten, Sync
from evreg.models.moves import Move
from evreg.models.records import Record, Run
from evreg.models.sharing import RecordedVerdict
from evreg.project.documents import decode, read_file
from evreg.project.project import SIGNERS
from evreg.render.text import at_most, styled
from evreg.vcs import signing
from evreg.vcs.git import Git, as_lines
from evreg.workflows.aliases import Aliases
from evreg.workflows.purged import cited, purged_ids
from evreg.workflows.session import Session
from evreg.workflows.storage import Storage

Commit = tuple[str, list[str], list[Edit]]  # its id, its parents and its edits
_MOST_PROBLEMS = 30


def _history(git: Git, tip: str) -> list[Commit]:
    """Oldest first."""
    lines = [line.split() for line in git.text("rev-list", "--reverse", "--parents", tip).splitlines()]
    options = ("--stdin", "--root", "-r", "-z", "--no-renames")
    output = git.raw("diff-tree", *options, stdin=as_lines(line[0] for line in lines))
    edits, commit, fields = defaultdict(list), "", iter(os.fsdecode(output).split("\0"))
    for row in fields:
        if row.startswith(":"):
            edits[commit].append(Edit(row[-1], next(fields), ""))
        else:
            commit = row
    return [(commit, parents, edits[commit]) for commit, *parents in lines]


class LedgerInspection(Inspection):
    """The number of Git processes does not grow with the ledger."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self.store = session, session.ledger.store

    def tips(self, offline: bool) -> tuple[str | None, str | None]:
        """The ledger to check, and its shared part. If the remote's was rewritten, that is the one to look at."""
        try:
            if not offline and (remote := self.session.storage.ledger_remote):
                Sync(self.session.ledger, remote).fetch(history=True)
        except LedgerRewritten as error:
            self.fail("ledger", error.what)
            return error.tip, error.tip
        if self.store.is_shallow and self.store.tip(FETCHED):
            raise NotFetched("the ledger's history has not been fetched", fix="Leave out --offline, or run: evreg pull")
        return self.store.tip(SHARED), self.store.tip(FETCHED)

    def _check_history(self, commits: Sequence[Commit]) -> None:
        last = 0
        for commit, parents, edits in commits:
            self.checked["commits"] += 1
            if len(parents) > 1:
                self.fail(f"commit {short(commit)}", "it is a merge, and a ledger is linear")
            for fault in layout.faults(edits, last):
                self.fail(f"commit {short(commit)}", fault)
            last = max([last, *(entry.position for entry in layout.appended(edits))])

    def check_shared_branch(self, tip: str) -> None:
        self.checked["commits"] = 0  # listed after the records
        with ThreadPoolExecutor() as pool:  # Git walks the history while we read the records
            history = pool.submit(_history, self.store.git, tip)
            self.check_contents(tip)
        self._check_history(history.result())

    def check_contents(self, tip: str) -> None:
        files = self.store.files(tip)
        self.store.obtain(files.values())
        logged = layout.entries_under("log/", files)
        self.check_records(logged, lambda path: self.store.git.blob(files[path]) if path in files else None)
        self._check_listing(files, logged)

    def _check_listing(self, files: Collection[str], logged: Sequence[Entry]) -> None:
        for identifier, times in Counter(entry.id for entry in logged).items():
            if times > 1:
                self.fail(f"record {short(identifier)}", f"it is in the log {times} times")
        expected, unreadable = {layout.record_path(entry.kind, entry.id) for entry in logged}, set()
        for entry in logged:
            if not (stored := self.records.get(entry.id)):
                unreadable.add(entry.id)
                continue
            if not (stored.record.shareable or entry.serial):
                self.fail(named(stored), "it is a draft or a partial run, which a shared ledger does not hold")
            for path in map(entry.index_path, stored.record.index_keys()):
                expected.add(path)
                if path not in files:
                    self.fail(named(stored), f"the index lacks {path}")
        folders = ("index/", *(f"{kind}s/" for kind in KINDS))
        for path in files:
            if path.startswith(folders) and path not in expected:
                if not (indexed := layout.parse_entry(path)) or indexed.id not in unreadable:
                    self.fail(path, "no record in the log calls for this file")

    def _unfounded(self, move: Move) -> Iterator[str]:
        for name in filter(None, (move.verdict, *move.runs, *move.approvals)):
            if name not in self.records:
                yield f"it cites {short(name)}, of which the ledger has no sound record"
        gate = self.records[move.verdict].record if move.verdict and move.verdict in self.records else None
        found = isinstance(gate, RecordedVerdict) and (gate.verdict, gate.stage, gate.commit, gate.runs, gate.only)
        if found != ("pass", "release", move.commit, move.runs, ()):
            yield "it cites no passing release gate of its commit and runs"

    def check_moves(self) -> None:
        """Every move of an alias must count, and rest on records that the ledger has."""
        session = self.session
        moves = {name: stored.record for name, stored in self.records.items() if isinstance(stored.record, Move)}
        for root, name in sorted({(move.root, move.alias) for move in moves.values()}):
            with self.checking("alias timelines", name):
                aliases = Aliases(session.ledger, session.signer_history(root), root)
                ignored = aliases.replay(name).ignored
                for stored in (stored for stored in aliases.moves if stored.record.alias == name):
                    subject, why_not = f"{named(stored)} of {name}", ignored.get(stored.id)
                    if why_not and session.storage.ledger_remote and not aliases.is_pushed(stored):
                        self.notes.append(f"{subject} is only here, and a push will refuse it: {why_not}")
                    elif why_not:
                        self.fail(subject, why_not)
                    elif stored.record.action == "promote":
                        for message in self._unfounded(stored.record):
                            self.fail(subject, message)
        # A tag outlives a ledger that was cut short.
        tags = session.git.text("for-each-ref", "--format=%(refname:lstrip=2) %(subject)", "refs/tags")
        for tag, move in re.findall(r"^(\S+#\d+) .*evreg move ([0-9a-f]{64})$", tags, re.MULTILINE):
            with self.checking("release tags", f"tag {tag}"):
                if move not in moves:
                    raise DamagedRecord(f"its move {short(move)} is not in the ledger: it was dropped, or never pushed")

    def check_evidence(self, shared_until: int) -> None:
        """Shared evidence is checked for the records up to the position `shared_until`."""
        records = list(self.records.values())
        if gone := purged_ids(records):
            self.notes.append(f"the evidence of {count(len(gone), 'record')} was purged")
        kept = (stored for stored in records if stored.id not in gone)
        for digest, stored in {digest: item for item in kept for digest in item.record.evidence_hashes()}.items():
            if (path := self.session.evidence.path(digest)).is_file():
                self.checked["local evidence files"] += 1
                if digest_bytes(path.read_bytes()) != digest:
                    self.fail(named(stored), f"the evidence {path} does not match its hash")
        pushed = [stored for stored in records if stored.record.shareable and stored.position <= shared_until]
        for storage, group in self.session.storage.by_project(pushed).items():
            self._explain_lacking(storage, self._check_remotes(storage, group, purged_ids(pushed)))

    def _check_remotes(self, storage: Storage, records: Records, gone: Collection[str]) -> Records:
        """Returns the records whose evidence no remote has."""
        purged = [stored for stored in records if stored.id in gone]
        lacking = [stored for stored in records if stored.id not in gone]
        in_use = cited(lacking)
        for remote in storage.evidence_remotes():
            seen = set()
            for holder, digest, data in remote.read([*purged, *lacking]):
                subject = named(self.records[holder]) if holder in self.records else f"run {short(holder)}"
                seen.add(digest)
                self.checked["shared evidence files"] += 1
                if digest not in in_use:
                    fix = f"evreg purge {short(holder)} --reason TEXT"
                    self.fail(subject, f"its evidence was purged, but is still in {remote}; finish with: {fix}")
                elif digest_bytes(data) != digest:
                    self.fail(subject, f"the evidence {short(digest)} in {remote} does not match its hash")
            if not (lacking := [stored for stored in lacking if not seen.issuperset(stored.record.evidence_hashes())]):
                break
        return lacking

    @cached_property
    def _whole_history(self) -> Git:
        """The repository, once what a shallow clone lacks has been fetched."""
        history = self.session.history
        history.first_parents(history.head())
        return history.git

    def _why_unshared(self, storage: Storage, record: Record) -> str | None:
        """None if a push must have sent the record's evidence to where today's config says."""
        if storage.kind not in ("git", "dvc"):
            return "it was checked only if it is here"
        # A run sets its flagged outputs apart and shares the rest, unless it is by 0.1.0 or may copy such a run.
        sets_apart = isinstance(record, Run) and record.calls and record.purpose in ("measure", "shard")
        if privacy_checks(record) and not sets_apart:
            return "a privacy check flagged it, or it is a noise sample that the check did not read"
        # The work tree's config decided, and `run --at` or an adopted draft names another commit than that.
        git = self._whole_history
        of_its_time = git.maybe("rev-list", "-1", "--first-parent", f"--before={record.created[:19]}Z", "HEAD")
        commits = [git.commit(record.commit) if isinstance(record, Run) else None, of_its_time]
        elsewhere = any(storage.had_another_store(git, commit, record) for commit in commits if commit)
        return "the config of its time kept it elsewhere" if elsewhere else None

    def _explain_lacking(self, storage: Storage, lacking: Records) -> None:
        """A joined run's evidence is that of its shards, which answer for it."""
        reasons = {item.id: self._why_unshared(storage, item.record) for item in lacking if not shards_of(item.record)}
        for name in (name for name, why in reasons.items() if not why):
            lost = f"its evidence is not in {storage.evidence_remote} or not the same, and no purge says why"
            self.fail(named(self.records[name]), f"{lost}; a clone that has it can run: evreg push --restore")
        for why, number in Counter(filter(None, reasons.values())).items():
            self.notes.append(f"the evidence of {count(number, 'record')} is not shared: {why}")

    def note_unlisted_signers(self) -> None:
        """Keys come and go, so an unlisted one is no fault."""
        listed = self.session.workspace.signers if self.signed else ""
        if unlisted := sum(not signing.lists_key_of(listed, signature) for _, signature in self.signed.values()):
            self.notes.append(f"{count(unlisted, 'signature')} by keys that {SIGNERS} does not list today")


def _checkpoint(session: Session, given: str) -> str:
    """A commit id, or a file that starts with one, with or without the word that evreg prints before it."""
    file = session.cwd / given
    text = decode(read_file(file, given), given) if file.is_file() else given
    if not (found := re.match(r"\s*(?:checkpoint )?([0-9a-f]{12,64})(?!\S)", text.lower())):
        raise UsageError(
            f"'{given}' is neither a checkpoint nor a file that holds one",
            fix=f"A checkpoint is a commit id of {BRANCH}, as `evreg verify` and `evreg push` print it.",
        )
    return found[1]


def _view(result: Verification) -> Iterator[str]:
    heading = styled("OK", "pass") if result.ok else styled(count(len(result.problems), "problem").upper(), "block")
    yield f"{heading}  checked " + ", ".join(count(n, name.removesuffix("s")) for name, n in result.checked.items())
    problems = [f"  {problem.subject}: {problem.message}" for problem in result.problems]
    yield from at_most(problems, _MOST_PROBLEMS, " (--json lists them)")
    yield from (f"note: {note}" for note in result.notes)
    if result.checkpoint:
        yield f"checkpoint {result.checkpoint}"


@command(SHARING, _view)
def verify(
    bundle: Annotated[
        Path | None, o.argument("A bundle from `evreg export`; needs no repository.", unset="the ledger")
    ] = None,
    checkpoint: Annotated[
        str | None, o.option("ID|FILE", "An earlier tip of the ledger, which must still be in its history.")
    ] = None,
    save_checkpoint: Annotated[Path | None, o.option("FILE", "If all is well, write today's checkpoint here.")] = None,
    no_evidence: Annotated[bool, o.flag("Don't download shared evidence to check it.")] = False,
    offline: o.Offline = False,
) -> Verification:
    """Check hashes, metrics, signatures, evidence, and that history only ever added. Exits 1 on any mismatch.

    Example: evreg verify --checkpoint last-audit.txt --save-checkpoint last-audit.txt
    """
    if bundle and (checkpoint or save_checkpoint):
        raise UsageError("a bundle has no checkpoint", fix="Leave out the bundle to check the ledger.")
    if bundle:
        from evreg.features.audit.bundle import verify_bundle

        return verify_bundle(bundle)
    session = Session(fetch=False if offline else None)
    earlier = _checkpoint(session, checkpoint) if checkpoint is not None else None
    inspection, store = LedgerInspection(session), session.ledger.store
    tip, shared = inspection.tips(offline)
    if tip:
        inspection.check_shared_branch(tip)
    if local := store.tip(LOCAL):
        inspection.check_contents(local)
    inspection.check_moves()
    # Unpushed records get new commits when they are pushed, and must not stand in for ones that the remote lost.
    anchor = shared if session.storage.ledger_remote else tip
    if earlier and not (anchor and store.git.is_ancestor(earlier, anchor)):
        lost = f"the checkpoint {short(earlier)} is not in its history: it was truncated or rewritten"
        inspection.fail("ledger", lost)
    downloads = not (no_evidence or offline) and session.storage.ledger_remote
    inspection.check_evidence(session.ledger.last_position(shared) if shared and downloads else 0)
    if shared and not downloads:
        inspection.notes.append("shared evidence was not checked")
    inspection.note_unlisted_signers()
    if not earlier:
        inspection.notes.append("without --checkpoint, a ledger that was cut short can look whole")
    if save_checkpoint and not inspection.problems:
        if not anchor:
            fix = "Run: evreg run && evreg push"
            raise UsageError("the ledger has no shared record to make a checkpoint of", fix=fix)
        session.written.write(session.cwd / save_checkpoint, f"{anchor}\n".encode())
    return inspection.result(anchor)
