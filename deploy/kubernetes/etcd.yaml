apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: deltasplit-etcd
spec:
  # The members are also listed in --initial-cluster and in DELTASPLIT_ETCD.
  replicas: 3
  serviceName: deltasplit-etcd
  # No member is ready until a second one is up.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/component: etcd }
  template:
    metadata:
      labels: { app.kubernetes.io/component: etcd }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: etcd }
      containers:
        - name: etcd
          image: quay.io/coreos/etcd:v3.5.21
          command: [etcd]
          args:
            - --name=$(POD_NAME)
            - --data-dir=/data/etcd
            - --listen-client-urls=http://0.0.0.0:2379
            - --listen-peer-urls=http://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --advertise-client-urls=http://$(POD_NAME).deltasplit-etcd:2379
            - --initial-advertise-peer-urls=http://$(POD_NAME).deltasplit-etcd:2380
            - --initial-cluster=deltasplit-etcd-0=http://deltasplit-etcd-0.deltasplit-etcd:2380,deltasplit-etcd-1=http://deltasplit-etcd-1.deltasplit-etcd:2380,deltasplit-etcd-2=http://deltasplit-etcd-2.deltasplit-etcd:2380
            - --auto-compaction-retention=1h
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
          ports:
            - { name: client, containerPort: 2379 }
            - { name: peer, containerPort: 2380 }
            - { name: metrics, containerPort: 2381 }
          startupProbe:
            httpGet: { path: "/health?serializable=true&exclude=NOSPACE", port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          # Asks only this member: restarting it would not bring back a lost quorum, or free a full database.
          livenessProbe:
            httpGet: { path: "/health?serializable=true&exclude=NOSPACE", port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /health, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 512Mi }
            limits: { cpu: "1", memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 4Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: deltasplit-etcd
spec:
  clusterIP: None
  # Members must find each other in order to become ready.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/component: etcd }
  ports:
    - { name: client, port: 2379, targetPort: client }
    - { name: peer, port: 2380, targetPort: peer }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: deltasplit-etcd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/component: etcd }
---
# etcd has no password, and whoever can write to it can register a worker and be sent the token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deltasplit-etcd
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: etcd }
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: deltasplit }
      ports:
        - { port: 2379 }
        - { port: 2380 }
