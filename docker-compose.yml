# A whole fleet to try out: every service and four sandbox nodes, each in its own container.
#
#   docker compose up --wait
#   export KUBECONFIG=$PWD/.compose/kubeconfig
#
# Jaeger is at http://127.0.0.1:16686. docs/getting-started/docker-compose.md lists the variables.
name: trueup

x-trueup: &trueup
  image: ${TRUEUP_IMAGE:-trueup:local}
  pull_policy: never  # `init` builds it
  security_opt: [no-new-privileges:true]

x-environment: &environment
  TRUEUP_HEALTH: 0.0.0.0:9100
  TRUEUP_INSECURE_REGISTRY: registry:5000
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318

x-check: &check {interval: 10s, timeout: 10s, retries: 3, start_period: 2m}

x-service: &service
  <<: *trueup
  environment: &service-environment
    <<: *environment
    TRUEUP_STATE: /state
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  depends_on:
    nats: {condition: service_started}  # a service waits for it by itself
  healthcheck: &ready
    <<: *check
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9100/readyz"]

x-node: &node
  <<: *trueup
  environment: *environment
  entrypoint:
    - sh
    - -ec
    - |
      name=$$(hostname)
      [ -f /node/credential.json ] ||
        trueup join --host sandbox --state /node --token-file "/tokens/$${name%-*}"
      exec trueup agent --host sandbox --state /node
  restart: unless-stopped
  depends_on:
    tokens: {condition: service_completed_successfully}
  healthcheck: *ready

services:
  # Makes the keys the first time, gives each service its own in a volume, and gives the
  # kubeconfig to whoever owns this file.
  init:
    <<: *trueup
    build:
      context: .
      dockerfile: deploy/Containerfile
      args:
        BASE: ${TRUEUP_BASE_IMAGE:-docker.io/library/python:3.13-slim-trixie}
    entrypoint:
      - sh
      - -ec
      - |
        trueup init --state /state --api https://api:7443 --nats tls://nats:4222 >/dev/null
        for old in /state/nodes /state/machines; do  # The first release kept sandboxes here.
          [ ! -d $$old ] || mv $$old /state/services/machines/
        done
        umask 077
        for file in kubeconfig kubeconfig-read-only; do
          sed "s|//api:7443|//127.0.0.1:${TRUEUP_API_PORT:-7443}|" /state/$$file >/out/$$file
        done
        chown -R "$$(stat -c %u:%g /owner)" /out
        echo "Use the fleet with: export KUBECONFIG=.compose/kubeconfig"
    volumes:
      - state:/state
      - nats:/state/nats
      - render:/state/services/render
      - rollout:/state/services/rollout
      - gateway:/state/services/gateway
      - drain:/state/services/drain
      - bootimage:/state/services/bootimage
      - races:/state/services/races
      - machines:/state/services/machines
      - builder:/state/services/builder
      - ./.compose:/out:z
      - ./docker-compose.yml:/owner:ro,z

  nats:
    image: ${TRUEUP_NATS_IMAGE:-docker.io/library/nats:2.12-alpine}
    entrypoint: [nats-server, --config, nats.conf, --http_port, "8222"]
    environment: {GOGC: "50"}  # as in deploy/systemd/trueup-nats.service
    working_dir: /nats
    volumes: [nats:/nats]
    cap_drop: [ALL]
    restart: unless-stopped
    depends_on:
      init: {condition: service_completed_successfully}
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  jaeger:
    image: ${TRUEUP_JAEGER_IMAGE:-docker.io/jaegertracing/jaeger:2.19.0}
    ports: ["127.0.0.1:${TRUEUP_JAEGER_PORT:-16686}:16686"]
    restart: unless-stopped
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:16686/"]

  registry:
    image: ${TRUEUP_REGISTRY_IMAGE:-docker.io/library/registry:3}
    environment:
      REGISTRY_STORAGE_DELETE_ENABLED: "true"
      REGISTRY_LOG_LEVEL: warn
      REGISTRY_LOG_ACCESSLOG_DISABLED: "true"
      OTEL_TRACES_EXPORTER: none
    ports: ["127.0.0.1:${TRUEUP_REGISTRY_PORT:-5001}:5000"]
    volumes: [registry:/var/lib/registry]
    restart: unless-stopped
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:5000/v2/"]

  api:
    <<: *service
    command: [run, api]
    volumes: [state:/state:ro]  # It needs every key, to make backups.
    environment:
      <<: *service-environment
      TRUEUP_JAEGER_URL: http://127.0.0.1:${TRUEUP_JAEGER_PORT:-16686}
    ports: ["127.0.0.1:${TRUEUP_API_PORT:-7443}:7443"]

  render: {<<: *service, command: [run, render], volumes: ["render:/state:ro"]}
  rollout: {<<: *service, command: [run, rollout], volumes: ["rollout:/state:ro"]}
  gateway: {<<: *service, command: [run, gateway], volumes: ["gateway:/state:ro"]}
  drain: {<<: *service, command: [run, drain], volumes: ["drain:/state:ro"]}
  bootimage: {<<: *service, command: [run, bootimage], volumes: ["bootimage:/state:ro"]}
  races: {<<: *service, command: [run, races], volumes: ["races:/state:ro"]}

  # The Machines of a MachineSet are sandbox nodes in this container, under /state/nodes.
  machines:
    <<: *service
    command: [run, machines]
    volumes: [machines:/state]
    cap_drop: []

  # Each build gets namespaces and mounts of its own, which Docker's defaults forbid.
  builder:
    <<: *service
    command: [run, builder, --build-dir, /builds]
    volumes: [builder:/state:ro, builds:/builds]
    read_only: false
    cap_drop: []
    cap_add: [SYS_ADMIN]
    security_opt: [apparmor:unconfined, label:disable]

  # Join tokens, which are all that a node is given.
  tokens:
    <<: *trueup
    environment: {KUBECONFIG: /state/kubeconfig}
    entrypoint:
      - sh
      - -ec
      - |
        umask 077
        trueup token create --role worker --uses 3 >/tokens/worker
        trueup token create --role master >/tokens/master
    volumes: [state:/state:ro, tokens:/tokens]
    depends_on:
      api: {condition: service_healthy}
      gateway: {condition: service_healthy}

  worker-0: {<<: *node, hostname: worker-0, volumes: [tokens:/tokens:ro, worker-0:/node]}
  worker-1: {<<: *node, hostname: worker-1, volumes: [tokens:/tokens:ro, worker-1:/node]}
  worker-2: {<<: *node, hostname: worker-2, volumes: [tokens:/tokens:ro, worker-2:/node]}
  master-0: {<<: *node, hostname: master-0, volumes: [tokens:/tokens:ro, master-0:/node]}

volumes:
  state:
  nats:
  render:
  rollout:
  gateway:
  drain:
  bootimage:
  races:
  machines:
  builder:
  registry:
  builds:
  tokens:
  worker-0:
  worker-1:
  worker-2:
  master-0:
