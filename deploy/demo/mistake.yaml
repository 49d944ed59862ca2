# Wrong on purpose, to show a refusal.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 60-swappiness
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/sysctl.d/swappiness.conf
          mode: 644
          contents:
            source: data:,vm.swappiness=10%0A
