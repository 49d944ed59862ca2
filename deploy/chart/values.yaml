# The image that you built from deploy/Containerfile and pushed. It is required.
image: ""
imagePullSecrets: []

# The DNS name at which nodes and people reach the Service. A node keeps the name that it joined
# with. The default suits `kubectl port-forward`, which is enough to observe a cluster.
host: localhost
service:
  type: ClusterIP
  annotations: {}
  apiPort: 7443
  natsPort: 4222

# The API's users, each `admin` or `viewer`. A user who is taken out of this list is revoked.
users:
  admin: admin
  viewer: viewer

# To rotate the fleet's keys, raise `generation` by one. To stop trusting the old keys, raise `oldest`
# to match in a later upgrade, which fails while nodes are still on them unless `force` is set.
keys:
  generation: 1
  oldest: 1
  force: false

# A Secret of type kubernetes.io/tls, which the API serves for DNS names other than `host`.
tlsSecret: ""

cluster:
  # `observe` reads the cluster that the chart is installed in, and `manage` also writes to it.
  mode: none
  # Whether to cordon and drain this cluster's nodes for their updates.
  drain: false
  server: https://kubernetes.default.svc

# The number of copies of each service, and the resources of each copy.
replicas: 2
resources:
  requests: {cpu: 50m, memory: 128Mi}

# The builder runs as root with CAP_SYS_ADMIN. Pools that use OS images need it.
builder:
  enabled: true

nats:
  image: docker.io/library/nats:2.12-alpine
  storage: 10Gi
  storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# Variables for every service, such as OTEL_EXPORTER_OTLP_ENDPOINT or TRUEUP_JAEGER_URL.
env: {}
