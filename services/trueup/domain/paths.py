"""Places on a node that several rules, the builder and the agent must agree on."""

AGENT_STATE = "/var/lib/trueup"
AGENT_UNIT = "trueup-agent.service"
FORCE_FILE = "/run/machine-config-daemon-force"
KUBELET_LOGINS = "/var/lib/kubelet/config.json"
REGISTRIES = "/etc/containers/registries.conf"
UNITS = "/etc/systemd/system"
