replicas: 1
persistence: {size: 100Gi, storageClass: fast}
podDisruptionBudget: {enabled: false}
zoneLabel: example.com/rack
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app.kubernetes.io/name: leveret}}}
topologySpreadConstraints:
  - {topologyKey: example.com/rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}
nodeSelector: {example.com/disk: nvme}
tolerations: [{key: brokers, operator: Exists}]
priorityClassName: high
podAnnotations: {example.com/owner: messaging}
podLabels: {team: messaging}
