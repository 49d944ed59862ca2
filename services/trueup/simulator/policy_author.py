"""The simulated user's RolloutPolicies, and the labels and gates that they name."""

from typing import Any

from trueup.simulator import manifests
from trueup.simulator.checks import expected
from trueup.simulator.checks.expected import BadAgent
from trueup.simulator.world import Feature
from trueup.simulator.writer import Writer
from trueup_schemas.assignments import HealthCheck
from trueup_schemas.gates import Gate
from trueup_schemas.nodes import Node
from trueup_schemas.policies import After, CanaryStep, Topology, Window
from trueup_schemas.resource import LabelSelector

BUDGETS = (None, 1, 2, "50%")
WINDOWS = (Window(start="00:01", end="23:00"), Window(start="23:00", end="00:01"))
"""One opens a minute into a run, and the other closes then."""
_CANARIES = LabelSelector(match_labels={expected.CANARY: ""})


class PolicyAuthor(Writer):
    def write_policy(self) -> None:
        soak = self._rng.choice(("0s", "5s", "20s"))
        by_label = Feature.SHAPES in self._world.features and self._rng.random() < 0.6
        selector = _CANARIES if by_label else None
        choices: dict[str, Any] = {
            "steps": (CanaryStep(nodes=1, soak=soak, node_selector=selector),),
            "health_checks": (HealthCheck(unit="app.service", timeout_seconds=2),),
            "on_failure": "Revert",
            "max_unavailable": self._rng.choice(BUDGETS),
            "windows": (self._rng.choice(WINDOWS),),
            "reboot_timeout": "30s",
            "quiet_period": "3s",
        }
        odds = {key: 0.7 if key == "steps" else 0.4 for key in choices}
        spec = {key: value for key, value in choices.items() if self._rng.random() < odds[key]}
        self._change(manifests.policy(**spec), f"writes a RolloutPolicy with {', '.join(spec)}")

    def set_agent(self) -> None:
        version = str(self._rng.choice((*expected.GOOD_AGENTS, *BadAgent)))
        policy = manifests.policy(expected.AGENT_POLICY, agent_version=version)
        self._change(policy, f"asks for the agent {version}")

    def write_shape(self) -> None:
        rng = self._rng
        choices: dict[str, Any] = {
            "topology": Topology(
                key=expected.ZONE,
                max_unavailable=rng.choice((None, 1, "50%")),
                one_at_a_time=rng.random() < 0.6,
            ),
            "gates": (Gate(http="http://gate.example"),),
            "max_failures": 1,
        }
        spec = {key: value for key, value in choices.items() if rng.random() < 0.6}
        self._change(manifests.policy("shape", **spec), f"writes a policy with {', '.join(spec)}")

    def allow_a_failure(self) -> None:
        policy = manifests.policy(steps=(CanaryStep(nodes=1),), max_failures=1)
        self._change(policy, "writes a policy with steps and max_failures")

    def write_order(self) -> None:
        after = After(pool="worker", delay=self._rng.choice((None, "20s")))
        self._change(manifests.policy("order", "infra", after=after), "puts infra after worker")

    def label_nodes(self) -> None:
        for name in sorted(self._records.all(Node)):
            for key, values in ((expected.ZONE, ("a", "b", None)), (expected.CANARY, ("", None))):
                self.set_metadata(
                    self._records.all(Node)[name], "labels", key, self._rng.choice(values)
                )

    def turn_gate(self) -> None:
        self._fleet.gate.state = self._rng.choice(("open", "closed", "hanging"))
        self._note(f"leaves the gate {self._fleet.gate.state}")
