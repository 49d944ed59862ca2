"""A URL that no client could use is refused when it is applied, and not later on each node."""

import pytest

from trueup_schemas.assignments import HealthCheck
from trueup_schemas.gates import Gate
from trueup_schemas.host_configs import HostFile
from trueup_schemas.policies import RolloutPolicy, RolloutPolicySpec
from trueup_schemas.resource import LabelSelector, ObjectMeta


def problems_with(url):
    """What is wrong with the URL as a download, as a gate and as a health check."""
    spec = RolloutPolicySpec(
        machine_config_pool_selector=LabelSelector(match_labels={"a": ""}),
        gates=(Gate(http=url),),
        health_checks=(HealthCheck(http=url),),
    )
    policy = RolloutPolicy(metadata=ObjectMeta(name="a"), spec=spec)
    download = HostFile(path="/etc/a", url=url, sha256="0" * 64)
    return [problem.message for problem in (*download.problems("file"), *policy.problems())]


@pytest.mark.parametrize("url", ["https://a.test", "http://a_b:8080/c?d=e@f", "http://[fd00::1]/"])
def test_a_url_may_have_any_host_a_port_and_a_query(url):
    assert problems_with(url) == []


@pytest.mark.parametrize(
    "url", ["https://[fd00::1/a", "https://a.test:80a/", "https://a.test:65536", "https://:80/a"]
)
def test_a_url_with_a_malformed_host_or_port_is_refused(url):
    assert problems_with(url) == ["has no valid host or port"] * 3
