# What coordinators and workers have in common. It is merged into both Deployments.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  template:
    spec:
      serviceAccountName: deltasplit
      automountServiceAccountToken: false
      # Kubernetes would name variables after our Services, and DELTASPLIT_* are flags.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: deltasplit
          image: deltasplit:local
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - { name: DELTASPLIT_LISTEN, value: "0.0.0.0:7070" }
            - { name: DELTASPLIT_HTTP, value: "0.0.0.0:7080" }
            - { name: DELTASPLIT_ADVERTISE, value: "http://$(POD_IP):7070" }
          envFrom:
            - configMapRef: { name: deltasplit }
            - secretRef: { name: deltasplit-storage, optional: true }
          ports:
            - { name: grpc, containerPort: 7070 }
            - { name: http, containerPort: 7080 }
          # Both ports open before etcd answers, so there is no slow start to allow for.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: token, mountPath: /secrets, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: token
          secret:
            secretName: deltasplit-token
            defaultMode: 288 # 0440
        - name: tmp
          emptyDir: { sizeLimit: 1Gi }
