apiVersion: v1
kind: Namespace
metadata:
  name: sunaba-system
  labels:
    # The node pod is privileged.
    pod-security.kubernetes.io/enforce: privileged
