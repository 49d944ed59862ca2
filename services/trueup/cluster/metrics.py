"""The Prometheus metric of the link to the cluster."""

from collections.abc import Iterator

from trueup.core.domain.view import View
from trueup.core.runtime.gauges import Gauges, Sample
from trueup_schemas.clusters import ClusterLink

GAUGES = Gauges()


@GAUGES.add("trueup_cluster_degraded", "1 while the condition ClusterDegraded is True.")
def _degraded(view: View) -> Iterator[Sample]:
    for record in view.all(ClusterLink).values():
        yield (), any(condition.status == "True" for condition in record.conditions)
