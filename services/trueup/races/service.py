"""The races service. It reads history, and so declares no kind to read."""

from trueup.races import rules, watching
from trueup.runtime.service import Service
from trueup_schemas.core import Event

SERVICE = Service(rules.NAME, reads=(), writes=(Event,), tasks=(watching.run,))
