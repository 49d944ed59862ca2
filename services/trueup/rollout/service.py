"""The rollout service. Its assignments go on to the gateway."""

from trueup.domain import status
from trueup.rollout.metrics import GAUGES
from trueup.rollout.rules import roll_out
from trueup.runtime.controller import Controller
from trueup.runtime.service import Service
from trueup_schemas.assignments import Assignment
from trueup_schemas.core import Event
from trueup_schemas.ledger import Ledger
from trueup_schemas.pools import PoolStatus
from trueup_schemas.settings import MachineConfiguration

SERVICE = Service(
    "rollout",
    reads=(*status.READS, MachineConfiguration),
    writes=(Ledger, Assignment, PoolStatus, Event),
    tasks=(Controller("roll out", roll_out, keys=(Ledger.NAME,)), GAUGES),
)
