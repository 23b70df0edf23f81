{{- $name := include "leveret.name" . }}
{{- if not .Values.auth.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
  annotations:
    # It outlives the release, as the volumes do.
    helm.sh/resource-policy: keep
data:
  admin-password: {{ get $kept "admin-password" | default (randAlphaNum 32 | b64enc) | quote }}
  cluster-secret: {{ get $kept "cluster-secret" | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
{{- with .Values.definitions.content }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "leveret.definitionsSecret" $ }}
  labels: {{- include "leveret.labels" $ | nindent 4 }}
data:
  definitions.json: {{ toJson . | b64enc | quote }}
{{- end }}
