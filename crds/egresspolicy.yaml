apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: egresspolicies.sunaba.dev
spec:
  group: sunaba.dev
  scope: Namespaced
  names:
    kind: EgressPolicy
    listKind: EgressPolicyList
    plural: egresspolicies
    singular: egresspolicy
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - name: Enforced
          type: string
          jsonPath: .status.conditions[?(@.type=="Enforced")].status
        - name: Reason
          type: string
          jsonPath: .status.conditions[?(@.type=="Enforced")].reason
        - name: Pods
          type: integer
          jsonPath: .status.selectedPods
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
        - name: Message
          type: string
          priority: 1
          jsonPath: .status.conditions[?(@.type=="Enforced")].message
      schema:
        # The API server budgets the cost of CEL rules from the maxItems and maxLength above them.
        openAPIV3Schema:
          description: >-
            Says where sandboxes may connect, and which credentials are added to their requests.
            A sandbox may do what any policy that selects it allows, and nothing else. Changes
            apply to running sandboxes.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Which pods, and what they may reach.
              type: object
              required: [podSelector]
              properties:
                podSelector:
                  description: >-
                    Selects pods of this namespace by label; for a Sandbox, those are the labels in
                    spec.podTemplate.metadata. {} selects every sandbox.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      description: Labels that the pod must all have.
                      type: object
                      maxProperties: 64
                      additionalProperties:
                        type: string
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                    matchExpressions:
                      description: Conditions that the pod's labels must all meet.
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        x-kubernetes-validations:
                          - rule: >-
                              (self.operator in ['In', 'NotIn']) ==
                              (has(self.values) && size(self.values) > 0)
                            message: In and NotIn need values; Exists and DoesNotExist take none
                        properties:
                          key:
                            description: The label's name.
                            type: string
                            maxLength: 317
                            pattern: ^([-a-z0-9.]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                          operator:
                            description: How the label relates to the values.
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            description: The values, for In and NotIn.
                            type: array
                            maxItems: 256
                            items: {type: string, maxLength: 63}
                allow:
                  description: The rules. Each names either hosts or cidrs.
                  type: array
                  maxItems: 64
                  items:
                    type: object
                    x-kubernetes-validations:
                      - rule: has(self.hosts) != has(self.cidrs)
                        message: a rule has either hosts or cidrs; write two rules for both
                      - rule: has(self.hosts) || !has(self.http)
                        message: http needs hosts, such as [api.example.com]
                      - rule: has(self.hosts) || !has(self.credential)
                        message: a credential needs hosts, such as [api.example.com]
                    properties:
                      hosts:
                        description: >-
                          Names such as api.example.com. "*.example.com" covers subdomains at any
                          depth, and not example.com itself. Letter case and a final dot do not
                          matter.
                        type: array
                        minItems: 1
                        maxItems: 128
                        items:
                          type: string
                          maxLength: 254
                          x-kubernetes-validations:
                            - rule: self.matches(r'^(\*\.[\w-]+\.)?([\w-]+\.)*[\w-]+\.?$')
                              message: >-
                                write a host name alone, as in api.example.com or *.example.com,
                                with no scheme, port or path, and with xn-- for Unicode
                            - rule: "!self.matches(r'^[0-9.]+$')"
                              message: an address belongs in cidrs, as in 203.0.113.7/32
                      cidrs:
                        description: IPv4 ranges, such as 203.0.113.0/24.
                        type: array
                        minItems: 1
                        maxItems: 128
                        items:
                          type: string
                          maxLength: 64
                          x-kubernetes-validations:
                            - rule: >-
                                isCIDR(self) && !self.contains(':') &&
                                cidr(self).ip() == cidr(self).masked().ip()
                              message: >-
                                write an IPv4 range with no bits set beyond its prefix, as in
                                203.0.113.0/24, or 203.0.113.7/32 for one address
                      ports:
                        description: The destination ports. The default is 80 and 443.
                        type: array
                        minItems: 1
                        maxItems: 32
                        items:
                          type: object
                          required: [port]
                          x-kubernetes-validations:
                            - rule: "!has(self.endPort) || self.endPort >= self.port"
                              message: endPort must not be less than port
                          properties:
                            port:
                              description: The port, or the first of a range.
                              type: integer
                              format: int32
                              minimum: 1
                              maximum: 65535
                            endPort:
                              description: The last port of a range.
                              type: integer
                              format: int32
                              minimum: 1
                              maximum: 65535
                            protocol:
                              description: TCP, the default, is the only one supported.
                              type: string
                              enum: [TCP]
                      http:
                        description: >-
                          Allows only requests that match one of these. TLS to the hosts is then
                          decrypted.
                        type: array
                        minItems: 1
                        maxItems: 16
                        items:
                          type: object
                          properties:
                            methods:
                              description: Methods in capitals, such as GET. Left out, any.
                              type: array
                              minItems: 1
                              maxItems: 16
                              items:
                                type: string
                                maxLength: 32
                                x-kubernetes-validations:
                                  - rule: self.matches('^[A-Z_-]+$')
                                    message: write a method in capitals, as in GET
                                  - rule: self != 'CONNECT' && self != 'TRACE'
                                    message: CONNECT and TRACE cannot be allowed
                            paths:
                              description: >-
                                Patterns such as /v1/**, where * stands for part of one segment and
                                ** for any number of segments. Left out, any.
                              type: array
                              minItems: 1
                              maxItems: 16
                              items:
                                type: string
                                maxLength: 256
                                x-kubernetes-validations:
                                  - rule: self.matches(r'^/[!"$->@-[\]-~]*$')
                                    message: >-
                                      write a path alone, as in /v1/**, with no query, and with
                                      %XX for spaces and bytes outside ASCII
                                  - rule: "!self.matches(r'//|/\\.\\.?(/|$)')"
                                    message: a path has no empty, "." or ".." segment
                                  - rule: "!self.matches(r'[^/]\\*\\*|\\*\\*[^/]')"
                                    message: "** must be a whole segment, as in /v1/**"
                      credential:
                        description: >-
                          A secret that is added to requests outside the sandbox, which never sees
                          it. TLS to the hosts is then decrypted.
                        type: object
                        required: [bearer]
                        properties:
                          bearer:
                            description: "Sends the secret as `Authorization: Bearer ...`."
                            type: object
                            required: [secretKeyRef]
                            properties:
                              secretKeyRef:
                                description: >-
                                  A Secret of this namespace. It needs the label
                                  sunaba.dev/credential: "true", and its annotation
                                  sunaba.dev/hosts must cover every host of the rule.
                                type: object
                                required: [name, key]
                                properties:
                                  name:
                                    description: The Secret's name.
                                    type: string
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  key:
                                    description: The key that holds the token.
                                    type: string
                                    maxLength: 253
                                    pattern: ^[-._A-Za-z0-9]+$
                          placeholderEnv:
                            description: >-
                              An environment variable that gets a dummy value in the sandbox, for
                              programs that will not start without a key.
                            type: string
                            maxLength: 128
                            x-kubernetes-validations:
                              - rule: self.matches('^[A-Za-z_][A-Za-z0-9_]*$')
                                message: write a variable's name, as in MODEL_API_KEY
            status:
              description: What the controller last saw.
              type: object
              properties:
                observedGeneration:
                  description: The metadata.generation that this status describes.
                  type: integer
                  format: int64
                selectedPods:
                  description: How many sandbox pods the policy selects, not counting finished ones.
                  type: integer
                  format: int32
                accepted:
                  description: >-
                    The last valid version of the policy. It stays in force while the spec is
                    invalid.
                  type: object
                  properties:
                    generation:
                      description: That version's metadata.generation.
                      type: integer
                      format: int64
                    spec:
                      description: That version's spec.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                conditions:
                  description: >-
                    Enforced is true when the policy is valid, its credentials are usable, and
                    every node with a selected pod holds the current rules.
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
