# The service, over a PostgreSQL and a Vault that you run. docs/operations.md has the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cenotaph
# Not foundation.yaml, so that deleting the service leaves the ledger.
resources:
  - service.yaml
configMapGenerator:
  # Its name ends in a hash, so a change of the settings rolls the replicas.
  - name: cenotaph-settings
    files: [cenotaph.toml]
