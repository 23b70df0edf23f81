{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "leveret.name" . }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "leveret.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # The nodes, the job that shrinks the cluster, and the test.
    - from:
        - podSelector:
            matchLabels: {{- include "leveret.releaseLabels" . | nindent 14 }}
      ports: [{port: 5672}, {port: 15672}, {port: 25672}]
    - from: {{- .Values.networkPolicy.clients | default (list (dict "podSelector" dict)) | toYaml | nindent 8 }}
      ports:
        {{- range include "leveret.clientPorts" . | fromYaml }}
        - port: {{ . }}
        {{- end }}
    {{- with .Values.networkPolicy.monitoring }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: 15672}]
    {{- end }}
{{- end }}
