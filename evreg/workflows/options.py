"""How a command's runs are carried out."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from evreg.console import options as o
from evreg.models.records import Run, Stored
from evreg.project.project import Project
from evreg.runner.checkouts import LatestSetup
from evreg.runner.pool import Pool, Progress


@dataclass(eq=False, repr=False)
class RunOptions:
    resume: o.Resume = False
    budget: o.Budget = None
    concurrency: o.Concurrency = None
    no_cache: o.NoCache = False
    environment: o.Environment = None
    key: o.Key = None
    scheduler: Annotated[str | None, o.option("ADDRESS", "Call the system on this Dask cluster.")] = None
    progress: Progress | None = None
    for_gate: bool = False
    latest_setup: LatestSetup | None = None  # with it, the work tree too is measured after the system's `setup`
    # The checks that cannot change the verdict. Their outage neither stops a run nor makes it unhealthy.
    advisory: Collection[str] = ()
    # Whether a stored run may be built on. By default, the `trusted_runners` of the target's policies decide.
    trusts: Callable[[Stored[Run]], bool] | None = None
    # The revisions that the results will be compared with. Their runs are reused first.
    baselines: Sequence[Project] = ()
    # More runs to build on, whatever their purpose and whoever made them.
    also_from: Sequence[Stored[Run]] = ()
    # Copies that `dataclasses.replace` makes share these two: the command's new runs, and its pool with the budget.
    recorded: list[Stored[Run]] = field(default_factory=list)
    pool: Pool = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        self.pool = self.pool or Pool(self.budget, self.concurrency, self.progress)
