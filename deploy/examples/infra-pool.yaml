# A custom pool. It takes the workers' configs and its own. Move a node into it with
#   kubectl label node worker-0 node-role.kubernetes.io/infra=
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: infra
spec:
  maxUnavailable: 50%
  machineConfigSelector:
    matchExpressions:
      - key: machineconfiguration.openshift.io/role
        operator: In
        values: [worker, infra]
  nodeSelector:
    matchLabels:
      node-role.kubernetes.io/infra: ""
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 60-huge-pages
  labels:
    machineconfiguration.openshift.io/role: infra
spec:
  kernelArguments: [hugepagesz=2M, hugepages=64]
