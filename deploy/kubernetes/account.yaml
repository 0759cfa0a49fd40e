# It has no rights in Kubernetes. It is there to be given a cloud identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: deltasplit
