{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "leveret.name" . }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
spec:
  # However many nodes there are, a shard has three replicas, and any two nodes may be among them.
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "leveret.selector" . | nindent 6 }}
{{- end }}
