# server.yaml adds the image, ports, probes and settings. Workers need no Service: they register in etcd.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: deltasplit-worker
spec:
  # No replicas, or every apply would undo the autoscaler's choice.
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/component: worker }
    spec:
      # Longer than --drain-timeout, so that a worker can leave etcd before it is killed.
      terminationGracePeriodSeconds: 120
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: worker }
      containers:
        - name: deltasplit
          args: [worker, --slots=4, --drain-timeout=100s]
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { cpu: "2", memory: 2Gi }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: deltasplit-worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: deltasplit-worker }
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        # Low, because a worker with every slot taken also spends time waiting for storage.
        target: { type: Utilization, averageUtilization: 50 }
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 300
      policies:
        - { type: Percent, value: 25, periodSeconds: 60 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: deltasplit-worker
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
