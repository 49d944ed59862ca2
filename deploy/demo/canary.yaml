# A sandbox reboots in milliseconds. This holds a rollout at each step for long enough to see.
apiVersion: trueup.dev/v1
kind: RolloutPolicy
metadata:
  name: canary
spec:
  machineConfigPoolSelector:
    matchLabels:
      pools.operator.machineconfiguration.openshift.io/worker: ""
  steps:
    - {nodes: 1, soak: 3s}
    - {nodes: 2, soak: 2s}
