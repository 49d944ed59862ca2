"""A MachineSet's boot image is patched while its Machines are made, in both orders."""

from typing import Any

from session import Failed, Session

SETS = "-n openshift-machine-api"
ONLY = "--only machinesets,machines,configmaps"
OLD, NEW = "ami-0aaaaaaaaaaaaaaaa", "ami-0bbbbbbbbbbbbbbbb"
BOOT_IMAGE = "trueup.dev/boot-image"

SECOND_SET = """
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata:
  name: batch
  namespace: openshift-machine-api
  annotations: {trueup.dev/adopt-boot-image: %(old)s}
spec:
  replicas: %(replicas)d
  selector: {matchLabels: {set: batch}}
  template:
    metadata: {labels: {set: batch}}
    spec:
      providerSpec:
        value:
          kind: AWSMachineProviderConfig
          placement: {region: eu-west-1}
          ami: {id: %(image)s}
"""


def _image(demo: Session, machine_set: str) -> str:
    found = demo.ask(f"get machineset {machine_set} {SETS} -o json")
    return str(found["spec"]["template"]["spec"]["providerSpec"]["value"]["ami"]["id"])


def _machine(demo: Session, machine_set: str) -> Any:
    machines = demo.ask(f"get machines {SETS} -o json")["items"]
    return next((m for m in machines if m["metadata"]["labels"]["set"] == machine_set), None)


def _expect(demo: Session, machine_set: str, image: str, races: int) -> None:
    machine = demo.until(lambda: _machine(demo, machine_set))["metadata"]
    if machine["annotations"][BOOT_IMAGE] != image:
        raise Failed(f"Machine {machine['name']} was not made from {image}")
    found = demo.ask("races -o json")["items"]
    if sum(machine["name"] in race["consequence"] for race in found) != races:
        raise Failed(f"Machine {machine['name']} should be in {races} races")


def machine_first(demo: Session) -> None:
    """A race: a Machine is made, and moments later its set's boot image is patched"""
    demo.trueup("apply -f deploy/examples/race/machineset.yaml")
    # The patch must follow within moments to count as a race, and a command would be too slow.
    demo.until(lambda: any(demo.state.glob("nodes/web-*")))
    demo.trueup("apply -f deploy/examples/race/stream.yaml")
    demo.until(lambda: _image(demo, "web") == NEW)
    _expect(demo, "web", OLD, races=1)
    demo.say("The set is on the new image and its Machine on the old one. trueup saw it happen:")
    demo.trueup(f"timeline machineset/web {SETS} {ONLY}")


def patch_first(demo: Session) -> None:
    """The other order: the patch lands, and then the Machine is made"""
    demo.apply(SECOND_SET % {"old": OLD, "image": OLD, "replicas": 0})
    demo.until(lambda: _image(demo, "batch") == NEW)
    demo.say("The set has been patched. Now scale it up, and leave its image as trueup set it:")
    demo.apply(SECOND_SET % {"old": OLD, "image": NEW, "replicas": 1})
    _expect(demo, "batch", NEW, races=0)
    demo.say("This Machine is made from a revision after the patch, so it has the new image:")
    demo.trueup(f"timeline machineset/batch {SETS} {ONLY}")
    demo.say("Each Machine records the revision and the image that it was made from:")
    demo.until(lambda: _machine(demo, "batch").get("status", {}).get("phase") == "Running")
    demo.trueup(f"get machines {SETS} -o wide")
    demo.say("That Machine was asked for after the patch, so only the first one was in a race:")
    demo.trueup("races")


STAGES = (machine_first, patch_first)
