{{- $name := include "leveret.name" . }}
# Hooks run before anything else changes, so the job finds the number of the release before.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-size
  labels: {{- include "leveret.labels" . | nindent 4 }}
data:
  replicas: {{ quote .Values.replicas }}
---
# Drains and removes the nodes whose pods are about to end. If it fails, so does the upgrade, and they stay.
# Every revision has the job, because a rollback runs the hooks that were stored with its target.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-shrink
  labels: {{- include "leveret.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        {{- include "leveret.releaseLabels" . | nindent 8 }}
        app.kubernetes.io/component: shrink
    spec:
      {{- include "leveret.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: shrink
          {{- include "leveret.client" . | nindent 10 }}
          command:
            - sh
            - -c
            # Any other upgrade must not need a working cluster, since it may be the one that mends it.
            - '[ "${REPLICAS_BEFORE:-0}" -le {{ .Values.replicas }} ] || exec leveret cluster shrink --keep "$KEEP"'
          env:
            - name: REPLICAS_BEFORE
              valueFrom:
                configMapKeyRef: {name: {{ $name }}-size, key: replicas, optional: true}
            - name: KEEP
              value: {{ include "leveret.nodes" (list . .Values.replicas) }}
            # The first pod always stays.
            - name: LEVERET_URL
              value: http://{{ .Values.auth.adminUser }}@{{ include "leveret.nodes" (list . 1) }}:15672
            - name: LEVERET_PASSWORD
              {{- include "leveret.password" . | nindent 14 }}
                  optional: true
