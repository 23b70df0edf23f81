serviceMonitor: {enabled: true, interval: 15s, labels: {release: prometheus}}
alerts: {enabled: true, labels: {release: prometheus}}
