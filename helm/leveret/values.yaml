# Change it with `helm upgrade` only, never with `kubectl scale`: the upgrade drains the nodes that leave.
replicas: 3

# The image is not published. Build it from deploy/Dockerfile.
image:
  repository: leveret
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

auth:
  adminUser: admin
  # A Secret with the keys admin-password and cluster-secret (32 random characters or more).
  # If empty, both are generated at the first install, and kept.
  existingSecret: ""

# Settings of docs/configuration.md, such as {log_format: json}. Secret ones go in extraEnv.
config: {}

# RabbitMQ definitions to import at every start: here, or in a Secret with the key definitions.json.
definitions:
  content: {}
  existingSecret: ""

tls:
  # A Secret with tls.crt and tls.key, as cert-manager makes. It opens the ports 5671, 8883, 15671 and 15676.
  existingSecret: ""
  # none, optional or required. They are checked against the Secret's ca.crt.
  clientCertificates: none
  # Takes the plain ports out of the client service, and out of the network policy's rule for clients.
  only: false

service:
  # ClusterIP or LoadBalancer.
  type: ClusterIP
  annotations: {}
  # The rest is for a LoadBalancer.
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  externalTrafficPolicy: ""

# Kubernetes does not let these change after the install.
persistence:
  size: 20Gi
  # The cluster's default class if empty.
  storageClass: ""

# A node sizes its buffers by the memory limit. A CPU limit would delay heartbeats.
resources:
  requests:
    cpu: 250m
    memory: 1Gi
  limits:
    memory: 1Gi

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may reach the client ports. If empty, the pods of this namespace.
  clients: []
  # Further peers for the plain HTTP port, such as Prometheus.
  monitoring: []

# These two need the Prometheus Operator. The labels are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}

podDisruptionBudget:
  enabled: true

# The label of the pod that names its zone. Kubernetes 1.35 and later copy this one from the pod's machine.
zoneLabel: topology.kubernetes.io/zone
# If empty, the pods prefer different machines and different zones.
affinity: {}
topologySpreadConstraints: []
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

extraEnv: []
extraVolumes: []
extraVolumeMounts: []
