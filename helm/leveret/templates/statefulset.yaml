{{- include "leveret.check" . }}
{{- $name := include "leveret.name" . }}
{{- $definitions := include "leveret.definitionsSecret" . }}
{{- $tls := .Values.tls }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "leveret.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-nodes
  # No node is ready without a majority, so none can wait for the one before it.
  podManagementPolicy: Parallel
  # Lets leaders and balancers settle between the steps of an upgrade.
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "leveret.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "leveret.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- with .Values.definitions.content }}
      {{- $_ := set $annotations "checksum/definitions" (toJson . | sha256sum) }}
      {{- end }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "leveret.pod" . | nindent 6 }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "leveret.selector" . | nindent 20 }}
        {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "leveret.selector" . | nindent 14 }}
        {{- end }}
      containers:
        - name: leveret
          {{- include "leveret.container" . | nindent 10 }}
          args: [serve, --bind, 0.0.0.0, --data-dir, /var/lib/leveret]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: LEVERET_ADVERTISE
              value: $(POD_NAME).{{ $name }}-nodes
            # Further pods join through the first three, so scaling leaves this template alone, and restarts nothing.
            - name: LEVERET_PEERS
              value: {{ include "leveret.nodes" (list . (min 3 .Values.replicas)) }}
            - name: LEVERET_ZONE
              valueFrom:
                fieldRef:
                  fieldPath: {{ printf "metadata.labels['%s']" .Values.zoneLabel | quote }}
            - name: LEVERET_CLUSTER_SECRET
              valueFrom:
                secretKeyRef:
                  name: {{ include "leveret.secret" . | quote }}
                  key: cluster-secret
            - name: LEVERET_ADMIN_USER
              value: {{ quote .Values.auth.adminUser }}
            - name: LEVERET_ADMIN_PASSWORD
              {{- include "leveret.password" . | nindent 14 }}
            # These two are for commands that are run with kubectl exec.
            - name: LEVERET_URL
              value: http://{{ .Values.auth.adminUser }}@127.0.0.1:15672
            - name: LEVERET_PASSWORD
              {{- include "leveret.password" . | nindent 14 }}
            {{- if $definitions }}
            - name: LEVERET_DEFINITIONS_FILE
              value: /etc/leveret/definitions/definitions.json
            {{- end }}
            {{- if $tls.existingSecret }}
            - name: LEVERET_TLS_CERTIFICATE
              value: /etc/leveret/tls/tls.crt
            - name: LEVERET_TLS_KEY
              value: /etc/leveret/tls/tls.key
            {{- end }}
            {{- if ne $tls.clientCertificates "none" }}
            - name: LEVERET_TLS_CLIENT_CA
              value: /etc/leveret/tls/ca.crt
            - name: LEVERET_TLS_REQUIRE_CLIENT_CERTIFICATE
              value: {{ eq $tls.clientCertificates "required" | quote }}
            {{- end }}
            {{- range $key, $value := .Values.config }}
            {{- /* Helm reads numbers as floats, and only JSON prints a large one in full. Kubernetes expands $(..). */}}
            {{- $text := ternary (join "," $value) (toJson $value) (has (kindOf $value) (list "string" "slice")) }}
            - name: LEVERET_{{ upper $key }}
              value: {{ replace "$" "$$" $text | quote }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: http, containerPort: 15672}
            - {name: mqtt, containerPort: 1883}
            - {name: ws, containerPort: 15675}
            - {name: cluster, containerPort: 25672}
            {{- if $tls.existingSecret }}
            - {name: amqps, containerPort: 5671}
            - {name: https, containerPort: 15671}
            - {name: mqtts, containerPort: 8883}
            - {name: wss, containerPort: 15676}
            {{- end }}
          # /healthz asks nothing of the peers, so a node that waits for them is never killed for it.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          lifecycle:
            # The service must drop the pod before the pod closes its clients, or they would come back to it.
            preStop:
              exec:
                command: [sleep, "3"]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/leveret}
            {{- if $definitions }}
            - {name: definitions, mountPath: /etc/leveret/definitions, readOnly: true}
            {{- end }}
            {{- if $tls.existingSecret }}
            - {name: tls, mountPath: /etc/leveret/tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      {{- if or $definitions $tls.existingSecret .Values.extraVolumes }}
      volumes:
        {{- range $volume, $secret := dict "definitions" $definitions "tls" $tls.existingSecret }}
        {{- if $secret }}
        - name: {{ $volume }}
          secret:
            secretName: {{ quote $secret }}
        {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
