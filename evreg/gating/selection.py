"""Which of a revision's runs counts: the first healthy one, so that running again changes nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from evreg.models.metrics import EPSILON
from evreg.models.records import Run, Stored

Runs = Sequence[Stored[Run]]


class Chain(NamedTuple):
    """A run and the retries that filled in its errors, oldest first."""

    links: tuple[Stored[Run], ...]

    @property
    def first(self) -> Stored[Run]:
        return self.links[0]

    @property
    def last(self) -> Stored[Run]:
        return self.links[-1]

    @property
    def environment(self) -> str:
        return self.first.record.environment

    def healthy_since(self, max_error_rate: float) -> int | None:
        return next((link.position for link in self.links if is_healthy(link.record, max_error_rate)), None)


def is_healthy(run: Run, max_error_rate: float) -> bool:
    return run.ruled_error_rate <= max_error_rate + EPSILON


def chains(runs: Runs, purposes: Sequence[str] = ("measure",)) -> list[Chain]:
    """Only a run's first retry counts, so a filled-in case cannot be filled in again."""
    retries = {run.record.parent: run for run in reversed(runs) if run.record.purpose == "retry"}
    found = []
    for run in runs:
        if run.record.purpose in purposes:
            links = [run]
            while retry := retries.get(links[-1].id):
                links.append(retry)
            found.append(Chain(tuple(links)))
    return found


def healthy_in_order(found: Sequence[Chain], max_error_rate: float) -> list[Chain]:
    """Ordered by when each became healthy, so that mending an old run cannot displace the one that counts."""
    since = [(chain.healthy_since(max_error_rate), chain) for chain in found]
    return [
        chain for _, chain in sorted(((at, chain) for at, chain in since if at is not None), key=lambda item: item[0])
    ]


def counted(found: Sequence[Chain], max_error_rate: float, environments: Sequence[str] = ()) -> Chain | None:
    """The first healthy run, from one of `environments` if there is one. Failing that, the latest run."""
    healthy = healthy_in_order(found, max_error_rate)
    preferred = [chain for chain in healthy if chain.environment in environments]
    return next(iter(preferred or healthy or reversed(found)), None)
