{{/* Short enough for the suffixes that Kubernetes adds to the labels of a StatefulSet and a Job. */}}
{{- define "leveret.name" -}}
{{- ternary .Release.Name (printf "%s-leveret" .Release.Name) (contains "leveret" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "leveret.releaseLabels" -}}
app.kubernetes.io/name: leveret
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "leveret.selector" -}}
{{ include "leveret.releaseLabels" . }}
app.kubernetes.io/component: broker
{{- end }}

{{- define "leveret.labels" -}}
{{ include "leveret.releaseLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "leveret.secret" -}}
{{- .Values.auth.existingSecret | default (include "leveret.name" .) -}}
{{- end }}

{{- define "leveret.definitionsSecret" -}}
{{- if .Values.definitions.content }}{{ include "leveret.name" . }}-definitions{{ else }}{{ .Values.definitions.existingSecret }}{{ end -}}
{{- end }}

{{/* Takes the root and a count, and gives the DNS names of that many pods. */}}
{{- define "leveret.nodes" -}}
{{- $name := include "leveret.name" (first .) -}}
{{- range until (int (last .)) }}{{ if . }},{{ end }}{{ $name }}-{{ . }}.{{ $name }}-nodes{{ end -}}
{{- end }}

{{/* The ports that clients are given, by name. */}}
{{- define "leveret.clientPorts" -}}
{{- if not .Values.tls.only }}
amqp: 5672
http: 15672
mqtt: 1883
ws: 15675
{{- end }}
{{- if .Values.tls.existingSecret }}
amqps: 5671
https: 15671
mqtts: 8883
wss: 15676
{{- end }}
{{- end }}

{{/* What every pod of the chart has. Service links would be taken for settings, since they begin with LEVERET_. */}}
{{- define "leveret.pod" -}}
enableServiceLinks: false
automountServiceAccountToken: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "leveret.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The same for the short-lived pods that run a client command. */}}
{{- define "leveret.client" -}}
{{ include "leveret.container" . }}
resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {memory: 256Mi}
{{- end }}

{{- define "leveret.password" -}}
valueFrom:
  secretKeyRef:
    name: {{ include "leveret.secret" . | quote }}
    key: admin-password
{{- end }}

{{/* Refuses values that would be ignored, or would break the cluster. */}}
{{- define "leveret.check" -}}
{{- $owned := list "bind" "data_dir" "peers" "advertise" "zone" "admin_user" "definitions_file" "tls_certificate" "tls_key" "tls_client_ca" "tls_require_client_certificate" }}
{{- range keys .Values.config }}
{{- if or (has . $owned) (hasSuffix "_port" .) }}
{{- fail (printf "config.%s is set by the chart" .) }}
{{- else if or (hasSuffix "_secret" .) (hasSuffix "_password" .) }}
{{- fail (printf "config.%s would show in the pods' description: use auth.existingSecret, or extraEnv with a secretKeyRef" .) }}
{{- end }}
{{- end }}
{{- if and (not .Values.tls.existingSecret) (or .Values.tls.only (ne .Values.tls.clientCertificates "none")) }}
{{- fail "tls.only and tls.clientCertificates need tls.existingSecret" }}
{{- end }}
{{- if and .Values.definitions.content .Values.definitions.existingSecret }}
{{- fail "give definitions.content or definitions.existingSecret, not both" }}
{{- end }}
{{- with .Values.service }}
{{- if and (ne .type "LoadBalancer") (or .loadBalancerClass .loadBalancerSourceRanges .externalTrafficPolicy) }}
{{- fail "service.loadBalancerClass, loadBalancerSourceRanges and externalTrafficPolicy need service.type LoadBalancer" }}
{{- end }}
{{- end }}
{{- with .Values.networkPolicy }}
{{- if and (not .enabled) (or .clients .monitoring) }}
{{- fail "networkPolicy.clients and networkPolicy.monitoring need networkPolicy.enabled" }}
{{- end }}
{{- end }}
{{- end }}
