"""Every kind of record that a ledger may hold."""

from evreg.models.judging import Calibration, Preference
from evreg.models.moves import Move
from evreg.models.records import Approval, Record, Run
from evreg.models.sharing import Purge, RecordedVerdict

KINDS: dict[str, type[Record]] = {
    "run": Run,
    "approval": Approval,
    "calibration": Calibration,
    "preference": Preference,
    "verdict": RecordedVerdict,
    "purge": Purge,
    "move": Move,
}
