# A Job keeps the state directory in a Secret. Helm does not own that Secret, so it never deletes it.
{{- $name := print (include "trueup.name" .) "-keys" }}
{{- $host := ternary (printf "[%s]" .Values.host) .Values.host (contains ":" .Values.host) }}
{{- define "trueup.hook" -}}
helm.sh/hook: pre-install,pre-upgrade,pre-rollback
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  annotations: {{- include "trueup.hook" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  annotations: {{- include "trueup.hook" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  annotations: {{- include "trueup.hook" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ toJson .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook-weight: "1"
    {{- include "trueup.hook" . | nindent 4 }}
spec:
  backoffLimit: 3
  template:
    spec:
      {{- include "trueup.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      containers:
        - name: keys
          image: {{ include "trueup.image" . }}
          command:
            - python3
            - -c
            - {{ include "trueup.text" (.Files.Get "files/keys.py") }}
            - {{ printf "%s/api/v1/namespaces/%s/secrets/%s" (trimSuffix "/" .Values.cluster.server) .Release.Namespace $name | include "trueup.text" }}
            - /mnt/cluster
            - /mnt/scratch/state
            - {{ toJson .Values.users | include "trueup.text" }}
            - {{ toJson .Values.keys | toJson }}
            - {{ printf "--api=https://%s:%d" $host (int .Values.service.apiPort) | toJson }}
            - {{ printf "--nats=tls://%s:%d" $host (int .Values.service.natsPort) | toJson }}
            - --host={{ include "trueup.name" . }}-nats
            - --host={{ include "trueup.name" . }}.{{ .Release.Namespace }}.svc
          env:
            - {name: TRUEUP_NATS, value: "tls://{{ include "trueup.name" . }}-nats:4222"}
          resources: {{ toJson .Values.resources }}
          securityContext: {{- include "trueup.confined" . | nindent 12 }}
          volumeMounts:
            - {name: cluster, mountPath: /mnt/cluster, readOnly: true}
            - {name: scratch, mountPath: /mnt/scratch}
      volumes:
        - name: cluster
          projected:
            sources: {{- include "trueup.token" . | nindent 14 }}
        - {name: scratch, emptyDir: {medium: Memory}}
