{{- if .Values.alerts.enabled }}
{{- $scope := printf "namespace=%q, service=\"%s-nodes\"" .Release.Namespace (include "leveret.name" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "leveret.name" . }}
  labels: {{- merge (include "leveret.labels" . | fromYaml) .Values.alerts.labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "alerts.yaml" | replace "SCOPE" $scope | trim | nindent 2 }}
{{- end }}
