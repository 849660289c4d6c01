# Sunaba, for any cluster. An overlay says where the images are; ../test is an example.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - ../../crds
  - rbac.yaml
  - controller.yaml
  - node.yaml
  - gateway.yaml
  - users.yaml
  - admission.yaml
