apiVersion: v1
kind: Service
metadata:
  name: {{ include "leveret.name" . }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- range $key, $value := omit .Values.service "annotations" }}
  {{- if $value }}
  {{- toYaml (dict $key $value) | nindent 2 }}
  {{- end }}
  {{- end }}
  selector: {{- include "leveret.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := include "leveret.clientPorts" . | fromYaml }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "leveret.name" . }}-nodes
  labels:
    {{- include "leveret.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  # The nodes must find each other to become ready.
  publishNotReadyAddresses: true
  selector: {{- include "leveret.selector" . | nindent 4 }}
  ports:
    - {name: cluster, port: 25672, targetPort: cluster}
    - {name: http, port: 15672, targetPort: http}
