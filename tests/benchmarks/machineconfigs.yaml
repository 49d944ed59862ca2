# MachineConfig for kube-apiserver. As in OpenShift, it does not look inside `config`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineconfigs.machineconfiguration.openshift.io
spec:
  group: machineconfiguration.openshift.io
  scope: Cluster
  names: {kind: MachineConfig, plural: machineconfigs}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              config: {type: object, x-kubernetes-preserve-unknown-fields: true}
              extensions: {type: array, items: {type: string}}
              fips: {type: boolean}
              kernelArguments: {type: array, nullable: true, items: {type: string}}
              kernelType: {type: string}
              osImageURL: {type: string}
