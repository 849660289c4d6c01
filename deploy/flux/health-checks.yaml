# A patch for Flux's Kustomizations. An object that is neither failed nor current is in progress.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: any
spec:
  healthCheckExprs:
    - apiVersion: agents.x-k8s.io/v1beta1
      kind: Sandbox
      failed: &sandbox-failed >-
        status.conditions.exists(c, c.type == 'Ready' &&
        c.observedGeneration == metadata.generation &&
        c.reason in ['PodFailed', 'MultiplePods', 'ReconcilerError', 'InvalidConfiguration',
        'RestoreRefused', 'InvalidMetadata', 'EnvVarsInjectionRejected', 'VolumeClaimTemplatesError'])
      current: &sandbox-current >-
        status.conditions.exists(c, c.type == 'Ready' &&
        c.observedGeneration == metadata.generation && (c.status == 'True' ||
        c.reason in ['SandboxSuspended', 'SandboxExpired', 'ClaimExpired', 'PodSucceeded']))

    - apiVersion: extensions.agents.x-k8s.io/v1beta1
      kind: SandboxClaim
      failed: *sandbox-failed
      current: *sandbox-current

    - apiVersion: extensions.agents.x-k8s.io/v1beta1
      kind: SandboxTemplate
      current: "true"

    - apiVersion: extensions.agents.x-k8s.io/v1beta1
      kind: SandboxWarmPool
      current: >-
        status.observedGeneration == metadata.generation &&
        (has(status.readyReplicas) ? status.readyReplicas : 0) >= spec.replicas

    - apiVersion: sunaba.dev/v1beta1
      kind: EgressPolicy
      # A Secret or a Service may still be on its way.
      failed: &policy-failed >-
        status.conditions.exists(c, c.type == 'Enforced' &&
        c.observedGeneration == metadata.generation && c.status == 'False' &&
        !(c.reason in ['Pending', 'CredentialUnavailable', 'ServiceUnavailable']))
      current: &policy-current >-
        status.conditions.exists(c, c.type == 'Enforced' &&
        c.observedGeneration == metadata.generation && c.status == 'True')

    - apiVersion: sunaba.dev/v1beta1
      kind: ClusterEgressPolicy
      failed: *policy-failed
      current: *policy-current

    - apiVersion: sunaba.dev/v1beta1
      kind: SandboxProfile
      failed: >-
        status.conditions.exists(c, c.type == 'Ready' &&
        c.observedGeneration == metadata.generation && c.status == 'False')
      current: >-
        status.conditions.exists(c, c.type == 'Ready' &&
        c.observedGeneration == metadata.generation && c.status == 'True')

    - apiVersion: sunaba.dev/v1beta1
      kind: SandboxSnapshot
      failed: >-
        status.conditions.exists(c, c.type == 'Ready' &&
        c.observedGeneration == metadata.generation &&
        c.reason in ['Failed', 'Lost', 'QuotaExceeded', 'DuplicateID'])
      current: >-
        status.conditions.exists(c, c.type == 'Ready' &&
        c.observedGeneration == metadata.generation && c.status == 'True')
