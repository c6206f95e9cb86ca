# What the set-up job and the service both need. Apply it first.
apiVersion: v1
kind: Namespace
metadata:
  name: cenotaph
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# The erasure ledger. Every replica must see the same one, on a file system with working flock and fsync.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cenotaph-ledger
  namespace: cenotaph
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 5Gi
