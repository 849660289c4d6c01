# A sandbox that calls an API with a token that it cannot read. `make demo` applies this file.

apiVersion: v1
kind: Secret
metadata:
  name: model
  # The Secret's owner decides that it may serve as a credential, and for which hosts.
  labels: {sunaba.dev/credential: "true"}
  annotations: {sunaba.dev/hosts: api.example.test}
stringData:
  token: example-token-5f1c9a7e3b # What the test cluster's mock API accepts.
---
apiVersion: sunaba.dev/v1beta1
kind: EgressPolicy
metadata:
  name: coder
spec:
  podSelector:
    matchLabels: {app: coder}
  # Everything else is denied.
  allow:
    # Ports default to 80 and 443. TLS passes through, unread.
    - hosts: ["*.mirror.example.test"]
    # A rule with `http` or `credential` is decrypted, checked and given the real token.
    - hosts: [api.example.test]
      http:
        - methods: [GET, POST]
          paths: ["/v1/**"]
      credential:
        bearer:
          secretKeyRef: {name: model, key: token}
        # The guest finds a dummy in this variable, so that SDKs start.
        placeholderEnv: MODEL_API_KEY
---
apiVersion: agents.x-k8s.io/v1beta1
kind: Sandbox
metadata:
  name: coder
spec:
  podTemplate:
    metadata:
      labels: {app: coder}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: sunaba.test/tools:1
          command: [sleep, infinity]
