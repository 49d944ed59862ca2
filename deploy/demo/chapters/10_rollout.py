"""A change goes out, a mistake does not, and the change is undone."""

from session import Session

WAIT = "status worker --wait --timeout 120"
TIME_SERVERS = "/etc/chrony.d/servers.conf"


def look_around(demo: Session) -> None:
    """Each node is a real agent, with a folder as its root"""
    demo.trueup("get nodes")


def roll_out(demo: Session) -> None:
    """Roll a change across the workers, with a pause after each canary"""
    demo.trueup("apply -f deploy/demo/canary.yaml -f deploy/examples/time-servers.yaml")
    demo.trueup(WAIT)
    demo.cat("worker-2", TIME_SERVERS)
    demo.cat("master-0", TIME_SERVERS, exists=False)


def make_a_mistake(demo: Session) -> None:
    """A mistake is refused before it reaches any node"""
    demo.trueup("apply -f deploy/demo/mistake.yaml", succeeds=False)


def undo(demo: Session) -> None:
    """Delete the config, and the nodes go back to how they were"""
    demo.trueup("delete rolloutpolicy canary")
    demo.trueup("delete -f deploy/examples/time-servers.yaml")
    demo.trueup(WAIT)
    demo.cat("worker-2", TIME_SERVERS, exists=False)


STAGES = (look_around, roll_out, make_a_mistake, undo)
