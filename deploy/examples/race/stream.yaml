# A boot image stream with one made-up image.
apiVersion: v1
kind: ConfigMap
metadata:
  name: coreos-bootimages
  namespace: openshift-machine-config-operator
data:
  stream: |
    {"architectures": {"x86_64": {"images": {"aws": {"regions": {
      "eu-west-1": {"image": "ami-0bbbbbbbbbbbbbbbb"}
    }}}}}}
