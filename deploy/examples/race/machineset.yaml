# A MachineSet on an old boot image, which the annotation lets trueup replace.
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata:
  name: web
  namespace: openshift-machine-api
  annotations:
    trueup.dev/adopt-boot-image: ami-0aaaaaaaaaaaaaaaa
spec:
  replicas: 1
  selector:
    matchLabels: {set: web}
  template:
    metadata:
      labels: {set: web}
    spec:
      providerSpec:
        value:
          kind: AWSMachineProviderConfig
          ami: {id: ami-0aaaaaaaaaaaaaaaa}
          instanceType: m6i.large
          placement: {region: eu-west-1}
