"""`make demo`. Each stage is a function, and its docstring is the heading that the reader sees."""

import signal
import sys

import click
from session import Failed, Session, fleet, heading

FLEET = ("--nodes", "worker=3,master=1")
WAIT = "status worker --wait --timeout 120"
TIME_SERVERS = "/etc/chrony.d/servers.conf"

GOING_ON = """
The fleet has stopped, and its files are gone. To keep one running:

  . .venv/bin/activate
  trueup dev --state .trueup --nodes worker=3,master=1

Then, in another terminal, use kubectl or oc as on OpenShift:

  export KUBECONFIG=$PWD/.trueup/kubeconfig
  kubectl apply -f deploy/examples/time-servers.yaml
  kubectl wait mcp/worker --for=condition=Updated
  kubectl get mcp,nodes
"""


def look_around(demo: Session) -> None:
    """Each node is a real agent, with a folder as its root"""
    demo.trueup("get nodes")


def roll_out(demo: Session) -> None:
    """Roll a change across the workers, one at a time"""
    demo.trueup("apply -f deploy/examples/time-servers.yaml")
    demo.trueup(WAIT)
    demo.cat("worker-2", TIME_SERVERS)
    demo.cat("master-0", TIME_SERVERS, exists=False)


def make_a_mistake(demo: Session) -> None:
    """A mistake is refused before it reaches any node"""
    demo.trueup("apply -f deploy/demo/mistake.yaml", succeeds=False)


def undo(demo: Session) -> None:
    """Delete the config, and the nodes go back to how they were"""
    demo.trueup("delete -f deploy/examples/time-servers.yaml")
    demo.trueup(WAIT)
    demo.cat("worker-2", TIME_SERVERS, exists=False)


STAGES = (look_around, roll_out, make_a_mistake, undo)


def main() -> None:
    heading("Start a fleet on this machine")
    with fleet(FLEET) as demo:
        for stage in STAGES:
            heading(stage.__doc__ or stage.__name__)
            stage(demo)
    heading("Go on from here")
    click.echo(GOING_ON)


if __name__ == "__main__":
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        main()
    except Failed as failure:
        sys.exit(f"the demo failed: {failure}")
