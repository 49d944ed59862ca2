"""What every service measures about itself."""

from functools import cache

from prometheus_client import Counter, Gauge, Histogram

_WRITES = Counter("trueup_writes", "Attempts to write a record.", ["service", "kind", "outcome"])
writes = cache(_WRITES.labels)
RECONCILES = Histogram(
    "trueup_reconcile_seconds", "Time to decide and write for one key.", ["service", "controller"]
)
FAILURES = Counter(
    "trueup_failures", "Reconciles and jobs that failed and will be retried.", ["service", "task"]
)
READY = Gauge("trueup_ready", "1 while a service is connected and caught up.", ["service"])
COPIES = Gauge("trueup_copies", "The copies that divide a service's work.", ["service"])
