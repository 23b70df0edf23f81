{{- $name := include "leveret.name" . }}
{{- /* It has no certificates, so without plain ports in the client service it goes straight to the pods. */}}
{{- $broker := printf "%s@%s%s" .Values.auth.adminUser $name (ternary "-nodes" "" .Values.tls.only) }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}-test
  labels:
    {{- include "leveret.labels" . | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "leveret.pod" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      {{- include "leveret.client" . | nindent 6 }}
      # It waits for a cluster that is still starting, and fails unless every message is confirmed and arrives once.
      command:
        - sh
        - -c
        - |
          for try in $(seq 60); do leveret status && break; sleep 2; done
          exec leveret perf --count 1000 --queues 6
      env:
        - name: LEVERET_URL
          value: http://{{ $broker }}:15672
        - name: LEVERET_AMQP_URL
          value: amqp://{{ $broker }}:5672
        - name: LEVERET_PASSWORD
          {{- include "leveret.password" . | nindent 10 }}
