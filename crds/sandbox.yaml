apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxes.agents.x-k8s.io
spec:
  group: agents.x-k8s.io
  scope: Namespaced
  names:
    kind: Sandbox
    listKind: SandboxList
    plural: sandboxes
    singular: sandbox
    shortNames: [sandbox]
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Ready
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].status
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Ready")].reason
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          description: >-
            One long-lived pod for untrusted code. The pod has the Sandbox's name, is a microVM,
            and reaches nothing until an EgressPolicy selects it.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: What to run, and for how long.
              type: object
              required: [podTemplate]
              x-kubernetes-validations:
                - rule: has(self.volumeClaimTemplates) == has(oldSelf.volumeClaimTemplates)
                  message: volumeClaimTemplates is immutable
              properties:
                podTemplate:
                  description: The pod. If it is deleted, another is made from this template.
                  type: object
                  required: [spec]
                  properties:
                    metadata:
                      description: Labels and annotations for the pod. Edits reach a live pod.
                      type: object
                      properties:
                        labels:
                          description: The pod's labels, which EgressPolicies select by.
                          type: object
                          additionalProperties: {type: string}
                        annotations:
                          description: The pod's annotations.
                          type: object
                          additionalProperties: {type: string}
                    spec:
                      description: >-
                        An ordinary pod spec; `kubectl explain pod.spec` lists every field. It is
                        checked in full when the pod is created, and a mistake then shows in the
                        condition Ready. Edits apply only to the next pod.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      required: [containers]
                      properties:
                        containers:
                          description: >-
                            The containers, which share one VM. Their limits, or else their
                            requests, set its size. See `kubectl explain pod.spec.containers`.
                          type: array
                          minItems: 1
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            required: [name]
                            properties:
                              name:
                                description: The container's name, unique in the pod.
                                type: string
                              image:
                                description: The image to run.
                                type: string
                        runtimeClassName:
                          description: >-
                            Defaults to kata-sunaba. Another class is refused unless the operator
                            lists it, and no EgressPolicy confines such a pod.
                          type: string
                        automountServiceAccountToken:
                          description: >-
                            Whether the pod gets its service account's token. Unlike in a plain
                            pod, the default is false.
                          type: boolean
                volumeClaimTemplates:
                  description: >-
                    PersistentVolumeClaims to create for the pod. Not supported: a Sandbox with
                    any gets no pod, and says so in the condition Ready. Immutable.
                  type: array
                  x-kubernetes-list-type: atomic
                  x-kubernetes-validations:
                    - rule: self == oldSelf
                      message: volumeClaimTemplates is immutable
                  items:
                    type: object
                    required: [spec]
                    properties:
                      metadata:
                        description: The claim's name, labels and annotations.
                        type: object
                        properties:
                          name:
                            description: The name of the pod's volume.
                            type: string
                          labels:
                            description: The claim's labels.
                            type: object
                            additionalProperties: {type: string}
                          annotations:
                            description: The claim's annotations.
                            type: object
                            additionalProperties: {type: string}
                      spec:
                        description: See `kubectl explain persistentvolumeclaim.spec`.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                service:
                  description: >-
                    True creates a headless Service with the Sandbox's name, and false deletes it.
                    Unset creates none, and keeps one that exists.
                  type: boolean
                shutdownTime:
                  description: >-
                    When the pod and the Service are deleted, such as 2030-01-31T18:00:00Z.
                    Moving it into the future revives a Sandbox that was retained.
                  type: string
                  format: date-time
                shutdownPolicy:
                  description: Whether the Sandbox itself is kept or deleted at shutdownTime.
                  type: string
                  enum: [Delete, Retain]
                  default: Retain
                operatingMode:
                  description: >-
                    Suspended deletes the pod, with its memory and files, and keeps the Sandbox
                    and its Service. Running starts a new pod.
                  type: string
                  enum: [Running, Suspended]
                  default: Running
            status:
              description: What the controller last saw.
              type: object
              properties:
                conditions:
                  description: >-
                    Ready and Suspended; PodScheduled while there is a pod; Finished once the pod
                    has ended.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type:
                        description: What the condition is about.
                        type: string
                      status:
                        description: Whether it holds.
                        type: string
                        enum: ["True", "False", Unknown]
                      reason:
                        description: The cause, as one word for programs.
                        type: string
                      message:
                        description: The cause, for people.
                        type: string
                      lastTransitionTime:
                        description: When the status last changed.
                        type: string
                        format: date-time
                      observedGeneration:
                        description: The metadata.generation that the condition describes.
                        type: integer
                        format: int64
                nodeName:
                  description: The node that the pod is bound to.
                  type: string
                podIPs:
                  description: The pod's addresses.
                  type: array
                  items: {type: string}
                selector:
                  description: >-
                    A label selector for the pod. It is a short hash of the name, so it can match
                    another Sandbox's pod as well.
                  type: string
                service:
                  description: The name of the Service, if there is one.
                  type: string
                serviceFQDN:
                  description: The Service's DNS name.
                  type: string
