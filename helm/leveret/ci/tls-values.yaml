tls: {existingSecret: leveret-tls, clientCertificates: required, only: true}
networkPolicy: {enabled: true}
