# A login banner, and a policy which says that changing it needs no reboot.
apiVersion: operator.openshift.io/v1
kind: MachineConfiguration
metadata:
  name: cluster
spec:
  nodeDisruptionPolicy:
    files:
      - path: /etc/motd.d
        actions:
          - type: None
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-banner
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/motd.d/trueup
          mode: 0644
          contents:
            source: data:,This%20machine%20is%20managed%20by%20trueup.%0A
