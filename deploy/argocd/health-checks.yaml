# A patch for Argo CD's ConfigMap. The scripts need none of Lua's optional libraries.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.agents.x-k8s.io_Sandbox: &sandbox |
    -- Any other reason passes by itself, or when a missing object arrives.
    local by_reason = {
      SandboxSuspended = "Suspended",
      SandboxExpired = "Healthy",
      ClaimExpired = "Healthy",
      PodSucceeded = "Healthy",
      PodFailed = "Degraded",
      MultiplePods = "Degraded",
      ReconcilerError = "Degraded",
      InvalidConfiguration = "Degraded",
      RestoreRefused = "Degraded",
      InvalidMetadata = "Degraded",
      EnvVarsInjectionRejected = "Degraded",
      VolumeClaimTemplatesError = "Degraded",
    }
    for _, c in ipairs((obj.status or {}).conditions or {}) do
      if c.type == "Ready" and c.observedGeneration == obj.metadata.generation then
        local status = c.status == "True" and "Healthy" or by_reason[c.reason] or "Progressing"
        return {status = status, message = c.message}
      end
    end
    return {status = "Progressing", message = "Waiting for the controller"}

  resource.customizations.health.extensions.agents.x-k8s.io_SandboxClaim: *sandbox

  resource.customizations.health.extensions.agents.x-k8s.io_SandboxTemplate: |
    return {status = "Healthy", message = "A template runs nothing by itself"}

  resource.customizations.health.extensions.agents.x-k8s.io_SandboxWarmPool: |
    if (obj.status or {}).observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the controller"}
    end
    local ready = obj.status.readyReplicas or 0
    return {
      status = ready >= obj.spec.replicas and "Healthy" or "Progressing",
      message = ready .. " of " .. obj.spec.replicas .. " sandboxes are ready",
    }

  resource.customizations.health.sunaba.dev_EgressPolicy: &policy |
    -- A Secret or a Service may still be on its way.
    local passing = {Pending = true, CredentialUnavailable = true, ServiceUnavailable = true}
    for _, c in ipairs((obj.status or {}).conditions or {}) do
      if c.type == "Enforced" and c.observedGeneration == obj.metadata.generation then
        local trouble = passing[c.reason] and "Progressing" or "Degraded"
        return {status = c.status == "True" and "Healthy" or trouble, message = c.message}
      end
    end
    return {status = "Progressing", message = "Waiting for the controller"}

  resource.customizations.health.sunaba.dev_ClusterEgressPolicy: *policy

  resource.customizations.health.sunaba.dev_SandboxProfile: |
    for _, c in ipairs((obj.status or {}).conditions or {}) do
      if c.type == "Ready" and c.observedGeneration == obj.metadata.generation then
        return {status = c.status == "True" and "Healthy" or "Degraded", message = c.message}
      end
    end
    return {status = "Progressing", message = "Waiting for the controller"}

  resource.customizations.health.sunaba.dev_SandboxSnapshot: |
    local failed = {Failed = true, Lost = true, QuotaExceeded = true, DuplicateID = true}
    for _, c in ipairs((obj.status or {}).conditions or {}) do
      if c.type == "Ready" and c.observedGeneration == obj.metadata.generation then
        local trouble = failed[c.reason] and "Degraded" or "Progressing"
        return {status = c.status == "True" and "Healthy" or trouble, message = c.message}
      end
    end
    return {status = "Progressing", message = "Waiting for the controller"}
