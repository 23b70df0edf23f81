service:
  type: LoadBalancer
  annotations: {example.com/internal: "true"}
  loadBalancerClass: example.com/balancer
  loadBalancerSourceRanges: [192.0.2.0/24]
  externalTrafficPolicy: Local
networkPolicy:
  enabled: true
  clients: [{ipBlock: {cidr: 192.0.2.0/24}}]
  monitoring: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
