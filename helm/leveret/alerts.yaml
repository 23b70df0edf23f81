groups:
  - name: leveret
    rules:
      - alert: LeveretUnavailable
        expr: absent(leveret_ready{SCOPE} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node is ready to serve clients.
      - alert: LeveretNodeDown
        expr: max by (namespace, service) (leveret_cluster_nodes{SCOPE} - leveret_cluster_nodes_running{SCOPE}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes are down, so some queues have a copy less."
      - alert: LeveretNodeCutOff
        expr: leveret_lease_valid{SCOPE} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pod }} cannot reach a majority of its cluster."
      - alert: LeveretPublishersBlocked
        expr: rabbitmq_alarms_free_disk_space_watermark{SCOPE} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pod }} is low on disk, and blocks publishers."
      - alert: LeveretDiskFilling
        expr: >-
          predict_linear(rabbitmq_disk_space_available_bytes{SCOPE}[30m], 4 * 3600)
          < rabbitmq_disk_space_available_limit_bytes{SCOPE}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: At this rate, {{ $labels.pod }} blocks publishers within four hours.
      - alert: LeveretReplicaBehind
        expr: leveret_raft_replica_lag{SCOPE} > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A replica of shard {{ $labels.group }} is {{ $value }} entries behind.
      - alert: LeveretSlowDisk
        expr: histogram_quantile(0.99, rate(leveret_fsync_seconds_bucket{SCOPE}[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.pod }} is slow, and holds up confirms.
      - alert: LeveretDeadLettersHeld
        expr: leveret_queue_dead_letters_held{SCOPE} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} holds dead letters. Their exchange may be missing, or their queue full."
      - alert: LeveretMessagesUnroutable
        expr: rate(rabbitmq_global_messages_unroutable_dropped_total{SCOPE}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} drops messages that match no binding."
