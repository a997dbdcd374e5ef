"""Several rules as one metric, such as compliance with a policy."""

from collections.abc import Iterable, Mapping
from itertools import tee
from typing import Any

from pydantic import Field, PrivateAttr, ValidationError

from evreg.checks.base import Case, Identity, InstantCheck, Output, Unreadable, worst
from evreg.checks.table import check_type, own_logic
from evreg.errors import DefinitionError
from evreg.hashing import digest, digest_settings
from evreg.models.metrics import EPSILON
from evreg.models.outcomes import Outcome, Unscored
from evreg.models.resources import Resources


def _member(written: dict[str, Any]) -> InstantCheck:
    if not isinstance(written.get("type"), str):
        raise DefinitionError("each check in all_of needs a type", fix="Write it as {type: tool_count, max: 5}.")
    try:
        check = check_type(written["type"]).model_validate(written)
    except ValidationError as error:
        first = error.errors()[0]
        what = ": ".join([written["type"], *map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
        raise DefinitionError(what, fix=first.get("ctx", {}).get("fix", "Correct this setting.")) from error
    if not isinstance(check, InstantCheck) or check.where or check.turn or check.required:
        raise DefinitionError(
            f"all_of cannot hold this '{check.type}' check",
            fix="Give it a metric of its own if it calls code or a model, or needs `where`, `turn` or `required`.",
        )
    return check


def _verdict(check: InstantCheck, case: Case, output: Output) -> Outcome:
    try:
        outcome = check.cut_off_outcome(case, output) or check.score(case, output)
    except Unreadable as error:
        return error.outcome
    if isinstance(outcome.score, Unscored):
        return outcome
    # Even a pass keeps its details, which may mark the evidence as private.
    passed = check.pass_at - EPSILON <= outcome.score <= 1
    return Outcome(float(passed), "" if passed else outcome.message, outcome.details)


class AllOf(InstantCheck):
    """Passes if each of its checks that applies to the case does."""

    reads_text = False  # its members may
    hashed_apart = ("checks",)

    checks: list[dict[str, Any]] = Field(min_length=1)
    _members: list[InstantCheck] = PrivateAttr()

    def load(self, resources: Resources) -> Identity:
        self._members = [_member(written) for written in self.checks]
        hashes = [
            digest([check.type, own_logic(check), digest_settings(check.settings()), dict(check.load(resources).parts)])
            for check in self._members
        ]
        return Identity({"checks": digest(sorted(hashes))})

    @property
    def logic_version(self) -> int:
        return self.logic + sum(check.logic_version - own_logic(check) for check in self._members)

    def learn_cases(self, keys: Iterable[Mapping[str, Any]]) -> None:
        for check, own in zip(self._members, tee(keys, len(self._members)), strict=True):
            check.learn_cases(own)

    def applies(self, case: Case) -> bool:
        # A list, so that every member gets to refuse an unusable case.
        return any([check.applies(case) for check in self._members])  # noqa: C419

    def score(self, case: Case, output: Output) -> Outcome:
        members = enumerate(self._members, start=1)
        return worst(
            {f"rule {n} ({check.metric})": _verdict(check, case, output) for n, check in members if check.applies(case)}
        )
