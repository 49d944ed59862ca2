{{- $name := include "trueup.name" . }}
{{- range $service := splitList " " (include "trueup.services" .) }}
{{- $inCluster := or (eq $service "cluster") (and (eq $service "drain") $.Values.cluster.drain) }}
{{- $tlsSecret := and (eq $service "api") $.Values.tlsSecret }}
{{- /* Each service sees only the keys that it needs. The API needs them all, to make backups. */}}
{{- $files := list }}
{{- if eq $service "api" }}
{{- $files = list "site.json" "trust/accounts.json" "trust/ca.crt" "trust/ca.key" "trust/server.crt" "trust/server.key" }}
{{- range $user, $_ := $.Values.users }}
{{- $files = append $files (print "trust/users/" $user) }}
{{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $service }}
  labels: {{- include "trueup.labels" $ | nindent 4 }}
spec:
  replicas: {{ int $.Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/component: {{ $service }}
      {{- include "trueup.labels" $ | nindent 6 }}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: {{ $service }}
        {{- include "trueup.labels" $ | nindent 8 }}
      annotations:
        # A service reads its addresses and its keys only when it starts.
        trueup.dev/site: {{ list $.Values.host $.Values.service $.Values.cluster.server $.Values.keys.generation $.Values.keys.oldest | toJson | sha256sum | quote }}
    spec:
      {{- include "trueup.pod" $ | nindent 6 }}
      {{- if $inCluster }}
      serviceAccountName: {{ $name }}-{{ $service }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: {{ $service }}
              {{- include "trueup.labels" $ | nindent 14 }}
      containers:
        - name: {{ $service }}
          image: {{ include "trueup.image" $ }}
          command:
            - trueup
            - run
            - {{ $service }}
            - --state=/mnt/state
            - --nats=tls://{{ $name }}-nats:4222
            - --health=0.0.0.0:9100
            {{- if eq $service "api" }}
            - --listen=0.0.0.0:7443
            {{- if $tlsSecret }}
            - --tls-cert=/mnt/tls/tls.crt
            - --tls-key=/mnt/tls/tls.key
            {{- end }}
            {{- else if eq $service "builder" }}
            - --build-dir=/mnt/scratch/builds
            {{- else if $inCluster }}
            - --{{ $service }}-kubeconfig=/mnt/cluster/kubeconfig
            {{- end }}
            {{- if and (eq $service "cluster") (eq $.Values.cluster.mode "observe") }}
            - --observe
            {{- end }}
          env:
            - {name: TMPDIR, value: /mnt/scratch}
            {{- range $variable, $value := $.Values.env }}
            - {name: {{ toJson $variable }}, value: {{ include "trueup.text" $value }}}
            {{- end }}
          ports:
            - {name: health, containerPort: 9100}
            {{- if eq $service "api" }}
            - {name: api, containerPort: 7443}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 10
          resources: {{ toJson $.Values.resources }}
          securityContext:
            {{- if eq $service "builder" }}
            # Each build gets namespaces and mounts of its own.
            runAsUser: 0
            runAsGroup: 0
            capabilities: {add: [SYS_ADMIN]}
            appArmorProfile: {type: Unconfined}
            {{- else }}
            {{- include "trueup.confined" $ | nindent 12 }}
            {{- end }}
          volumeMounts:
            - {name: state, mountPath: /mnt/state, readOnly: true}
            - {name: scratch, mountPath: /mnt/scratch}
            {{- if $tlsSecret }}
            - {name: tls, mountPath: /mnt/tls, readOnly: true}
            {{- end }}
            {{- if $inCluster }}
            - {name: cluster, mountPath: /mnt/cluster, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          secret:
            secretName: {{ $name }}-keys
            defaultMode: 0440
            items:
              {{- range $files }}
              - {key: {{ replace "/" "_" . | toJson }}, path: {{ toJson . }}}
              {{- else }}
              - {key: services_{{ $service }}_keys.json, path: keys.json}
              {{- end }}
        - {name: scratch, emptyDir: {}}
        {{- if $tlsSecret }}
        - {name: tls, secret: {secretName: {{ toJson $tlsSecret }}, defaultMode: 0440}}
        {{- end }}
        {{- if $inCluster }}
        - name: cluster
          projected:
            sources:
              - configMap: {name: {{ $name }}-kubeconfig}
              {{- include "trueup.token" $ | nindent 14 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-{{ $service }}
  labels: {{- include "trueup.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/component: {{ $service }}
      {{- include "trueup.labels" $ | nindent 6 }}
{{- end }}
