# Points every worker at two time servers. No disruption policy covers the file, so the workers
# reboot, one at a time.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-time-servers
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: /etc/chrony.d/servers.conf
          mode: 0644
          overwrite: true
          contents:
            source: data:,server%20time1.example.com%20iburst%0Aserver%20time2.example.com%20iburst%0A
