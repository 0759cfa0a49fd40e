# server.yaml adds the image, ports, probes and settings.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: deltasplit-coordinator
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: coordinator }
  template:
    metadata:
      labels: { app.kubernetes.io/component: coordinator }
    spec:
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/component: coordinator }
      containers:
        - name: deltasplit
          args: [coordinator]
          resources:
            # Enough for --max-jobs stalled streams.
            requests: { cpu: 500m, memory: 4Gi }
            limits: { cpu: "2", memory: 4Gi }
          lifecycle:
            # Keeps serving until the Service has stopped sending it clients.
            preStop:
              sleep: { seconds: 5 }
---
# A standby passes calls to the leader, so any ready coordinator will do.
apiVersion: v1
kind: Service
metadata:
  name: deltasplit
spec:
  selector: { app.kubernetes.io/component: coordinator }
  ports:
    - { name: grpc, port: 7070, targetPort: grpc, appProtocol: kubernetes.io/h2c }
    - { name: http, port: 7080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: deltasplit-coordinator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/component: coordinator }
