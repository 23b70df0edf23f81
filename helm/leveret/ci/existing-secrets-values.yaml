auth: {adminUser: operator, existingSecret: logins}
definitions: {existingSecret: definitions}
image: {repository: example/leveret, tag: "1", pullPolicy: Always, pullSecrets: [registry]}
