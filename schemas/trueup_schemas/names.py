"""Groups, namespaces, labels and annotations that have a meaning to trueup."""

MCO_GROUP = "machineconfiguration.openshift.io"
TRUEUP_GROUP = "trueup.dev"

MCO_NAMESPACE = "openshift-machine-config-operator"
MACHINE_NAMESPACE = "openshift-machine-api"
CONFIG_NAMESPACE = "openshift-config"

ROLE_LABEL = f"{MCO_GROUP}/role"
NODE_ROLE_PREFIX = "node-role.kubernetes.io/"
ZONE_LABEL = "topology.kubernetes.io/zone"
OS_LABEL = "kubernetes.io/os"

GENERATED_BY = f"{MCO_GROUP}/generated-by-controller-version"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
REBUILD = f"{MCO_GROUP}/rebuild"

PER_NODE = f"{TRUEUP_GROUP}/per-node"
"""On a MachineConfig. With the value `true`, each node's own values are put into its files."""
REPAIR = f"{TRUEUP_GROUP}/repair"
"""On a Node. Each new value asks once for drift to be repaired or a failed target retried."""
AUTO_REPAIR = f"{TRUEUP_GROUP}/auto-repair"
"""On a pool. With the value `true`, drift is repaired without being asked."""
MIRRORED_LABELS = f"{TRUEUP_GROUP}/mirrored-labels"
"""On a Node. The keys of the labels that were copied from its Kubernetes cluster."""

FIRST_BOOT_FILE = "/etc/trueup/first-boot.json"
"""On a host that Ignition set up: a rendered spec of what it wrote, for the agent to own."""
