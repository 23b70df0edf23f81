config: {log_format: json, max_connections: 1000000, proxy_from: [192.0.2.0/24, 198.51.100.1]}
definitions:
  content:
    queues: [{name: defined, vhost: /, durable: true, arguments: {x-max-length: 10000000}}]
extraEnv: [{name: NO_COLOR, value: "1"}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /tmp}]
resources: {requests: {memory: 768Mi}, limits: {memory: 768Mi}}
