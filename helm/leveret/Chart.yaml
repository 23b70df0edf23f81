apiVersion: v2
name: leveret
description: A clustered message broker that replaces RabbitMQ
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
