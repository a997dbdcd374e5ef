"""A check as written, into a loaded check and its instrument hash."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evreg.checks.base import Check, SlowCheck
from evreg.checks.table import check_type, own_logic
from evreg.errors import DefinitionError
from evreg.hashing import digest, digest_settings
from evreg.models.metrics import BUILT_IN
from evreg.models.suite import Instrument
from evreg.project.documents import position, validate
from evreg.project.resources import TreeResources, located_at

# A case's own checks belong to its answer key, so their metric has one fixed instrument.
PER_CASE = "per_case"


@dataclass(frozen=True, eq=False, repr=False)
class LoadedCheck:
    name: str
    check: Check
    instrument: Instrument
    where: str

    @cached_property
    def is_slow(self) -> bool:
        return isinstance(self.check, SlowCheck)

    @cached_property
    def scoring_order(self) -> tuple[bool, bool, bool]:
        """Cheap before dear, and required ones first."""
        return self.is_slow, self.check.costly, not self.check.required

    @cached_property
    def first_instrument(self) -> Instrument:
        """As it was before any upgrade of evreg changed its logic."""
        parts = self.instrument.parts | {"built-in logic": str(own_logic(self.check))}
        return self.instrument.model_copy(update={"hash": digest({"type": self.check.type, "parts": parts})})


def load_check(written: Any, resources: TreeResources, file: str) -> LoadedCheck:
    where = position(file, written)
    with located_at(where):
        if not isinstance(written, dict) or not isinstance(written.get("type"), str):
            raise DefinitionError("a check needs a type", fix="Write it as {name: correct, type: equals}.")
        check = validate(check_type(written["type"]), written, file)
        name = check.name or check.type
        if name in BUILT_IN:
            raise DefinitionError(f"'{name}' is a built-in metric", fix="Give the check another name.")
        identity = check.load(resources)
    logic = str(check.logic_version)
    parts = {"settings": digest_settings(check.settings()), "built-in logic": logic, **identity.parts}
    instrument = Instrument(
        hash=digest({"type": check.type, "parts": parts}),
        type=check.type,
        parts=parts,
        pass_at=check.pass_at if identity.pass_at is None else identity.pass_at,
        required=check.required,
        judge=identity.judge,
    )
    return LoadedCheck(name, check, instrument, where)


def per_case_instrument(own: Instrument) -> Instrument:
    """A judge keeps its own instrument, because calibration is tied to it."""
    if own.judge:
        return own
    return Instrument(hash=digest([PER_CASE, own.pass_at]), type=PER_CASE, pass_at=own.pass_at)
