# Makes the store, or adds a tenant or upgrades the tables, and prints the settings. It is run by hand, with the secret
# cenotaph-setup: DATABASE_URL, the owner's PGUSER and PGPASSWORD, VAULT_ADDR and an administrator's VAULT_TOKEN.
apiVersion: batch/v1
kind: Job
metadata:
  name: cenotaph-setup
  namespace: cenotaph
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: setup
          image: cenotaph:0.3.1
          command: [sh, -ec]
          args:
            - |
              cenotaph init --db "$DATABASE_URL" --keys vault --ledger "$LEDGER"
              cat "$CENOTAPH_HOME/cenotaph.toml"
          env:
            - {name: CENOTAPH_TENANT, value: default}
            - {name: CENOTAPH_HOME, value: /tmp/home}
            - {name: LEDGER, value: /var/lib/cenotaph/ledger}
            - {name: PGSSLROOTCERT, value: /etc/cenotaph/authorities/database.pem}
            - {name: VAULT_CACERT, value: /etc/cenotaph/authorities/vault.pem}
          envFrom:
            - secretRef: {name: cenotaph-setup}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ledger, mountPath: /var/lib/cenotaph/ledger}
            - {name: authorities, mountPath: /etc/cenotaph/authorities, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: ledger
          persistentVolumeClaim: {claimName: cenotaph-ledger}
        - name: authorities
          configMap: {name: cenotaph-authorities}
        - name: scratch
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
