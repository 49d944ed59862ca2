# All that `trueup run cluster` needs to manage a cluster.
# Bind this first role cluster-wide to the user in --cluster-kubeconfig.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-manage
rules:
  - apiGroups: [machine.openshift.io]
    resources: [machinesets, controlplanemachinesets]
    verbs: [list, watch, patch]
  - apiGroups: [machine.openshift.io]
    resources: [machines]
    verbs: [list, watch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources:
      - machineconfigs
      - machineconfigpools
      - kubeletconfigs
      - containerruntimeconfigs
      - machineosconfigs
      - osimagestreams
      - pinnedimagesets
    verbs: [list, watch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources:
      - machineconfigs/status
      - machineconfigpools/status
      - kubeletconfigs/status
      - containerruntimeconfigs/status
      - machineosconfigs/status
      - osimagestreams/status
      - pinnedimagesets/status
    verbs: [patch]
  - apiGroups: [operator.openshift.io]
    resources: [machineconfigurations]
    verbs: [list, watch]
  - apiGroups: [operator.openshift.io]
    resources: [machineconfigurations/status]
    verbs: [patch]
  - apiGroups: [config.openshift.io]
    resources: [imagedigestmirrorsets, imagetagmirrorsets]
    verbs: [list, watch]
  - apiGroups: [config.openshift.io]
    resources: [imagedigestmirrorsets/status, imagetagmirrorsets/status]
    verbs: [patch]
  - apiGroups: [trueup.dev]
    resources: [hostconfigs, osstreams, rolloutpolicies]
    verbs: [list, watch]
  - apiGroups: [trueup.dev]
    resources: [hostconfigs/status, osstreams/status, rolloutpolicies/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [coreos-bootimages]
    verbs: [list, watch]
  # trueup manages no cluster in which the Machine Config Operator runs.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [machine-config-operator, machine-config-controller]
    verbs: [list, watch]
  # These two tell an object that was deleted from one whose CRD or namespace was.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
---
# Do not bind this one cluster-wide. Give it a RoleBinding in each of openshift-config,
# openshift-machine-api and openshift-machine-config-operator, and in any that a HostConfig names.
# trueup asks only for the Secrets and ConfigMaps that mirrored objects refer to, each by name, so
# you may also limit it with resourceNames.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trueup-secrets
rules:
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [list, watch]
