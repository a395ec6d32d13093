apiVersion: v1
kind: Namespace
metadata:
  name: kernelgate
  labels:
    # For the workers.
    pod-security.kubernetes.io/enforce: privileged
