{{- $name := include "trueup.name" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-nats
  labels: {{- include "trueup.labels" . | nindent 4 }}
spec:
  selector:
    app.kubernetes.io/component: nats
    {{- include "trueup.labels" . | nindent 4 }}
  ports:
    - {name: nats, port: 4222, targetPort: nats}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-nats
  labels: {{- include "trueup.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-nats
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: nats
      {{- include "trueup.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: nats
        {{- include "trueup.labels" . | nindent 8 }}
      annotations:
        trueup.dev/site: {{ list .Values.host .Values.keys.generation .Values.keys.oldest | toJson | sha256sum | quote }}
    spec:
      {{- include "trueup.pod" . | nindent 6 }}
      containers:
        - name: nats
          image: {{ toJson .Values.nats.image }}
          # nats.conf names its certificate and its data by paths from the working directory.
          workingDir: /mnt/data
          command:
            - sh
            - -ec
            - ln -sf /mnt/keys/* . && exec nats-server "$@"
            - nats-server
            - --config=nats.conf
            - --addr=0.0.0.0
            - --port=4222
            - --http_port=8222
          env:
            - {name: GOGC, value: "50"}
          ports:
            - {name: nats, containerPort: 4222}
            - {name: monitor, containerPort: 8222}
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 10
          resources: {{ toJson .Values.nats.resources }}
          securityContext: {{- include "trueup.confined" . | nindent 12 }}
          volumeMounts:
            - {name: keys, mountPath: /mnt/keys, readOnly: true}
            - {name: data, mountPath: /mnt/data}
      volumes:
        - name: keys
          secret:
            secretName: {{ $name }}-keys
            defaultMode: 0440
            items:
              - {key: nats_nats.conf, path: nats.conf}
              - {key: nats_server.crt, path: server.crt}
              - {key: nats_server.key, path: server.key}
  # Kubernetes keeps this claim when the chart is uninstalled.
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.nats.storageClass }}
        storageClassName: {{ toJson . }}
        {{- end }}
        resources:
          requests: {storage: {{ toJson .Values.nats.storage }}}
