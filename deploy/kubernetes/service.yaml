apiVersion: v1
kind: ServiceAccount
metadata:
  name: cenotaph
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cenotaph
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector: &selector
    matchLabels: &labels
      app.kubernetes.io/name: cenotaph
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8400"
    spec:
      serviceAccountName: cenotaph
      enableServiceLinks: false
      # Five seconds to leave the endpoints, twenty for open requests and five for background work.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: *selector}
      containers:
        - name: cenotaph
          image: cenotaph:0.3.1
          ports:
            - {name: http, containerPort: 8400}
          env:
            - {name: PGSSLROOTCERT, value: /etc/cenotaph/authorities/database.pem}
            - {name: VAULT_CACERT, value: /etc/cenotaph/authorities/vault.pem}
            - {name: VAULT_KUBERNETES_ROLE, value: cenotaph}
            - {name: VAULT_KUBERNETES_TOKEN_FILE, value: /etc/cenotaph/identity/token}
          envFrom:
            # PGUSER and PGPASSWORD, and any other secret that the service reads from its environment.
            - secretRef: {name: cenotaph}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /var/lib/cenotaph/home, readOnly: true}
            - {name: ledger, mountPath: /var/lib/cenotaph/ledger}
            - {name: authorities, mountPath: /etc/cenotaph/authorities, readOnly: true}
            - {name: identity, mountPath: /etc/cenotaph/identity, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: cenotaph-settings}
        - name: ledger
          persistentVolumeClaim: {claimName: cenotaph-ledger}
        - name: authorities
          configMap: {name: cenotaph-authorities}
        - name: identity
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: vault, expirationSeconds: 3600}
        # In memory, so that nothing temporary reaches a node's disk.
        - name: scratch
          emptyDir: {medium: Memory, sizeLimit: 512Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: cenotaph
spec:
  selector:
    app.kubernetes.io/name: cenotaph
  ports:
    - {name: http, port: 8400, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cenotaph
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: cenotaph
---
# The port has no TLS, so only the namespaces of your ingress and your scraper should get this label.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cenotaph
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {cenotaph-client: "true"}
      ports:
        - {port: http}
