apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
  - resources: [secrets]
    providers:
      - secretbox:
          keys:
            - name: key1
              secret: {{pki.encryption_key}}
      # Reads what was stored before, as in a restored snapshot of another cluster.
      - identity: {}
