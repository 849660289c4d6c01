openapi: 3.1.0
info:
  title: Sunaba's gateway
  version: "1"
  license: {name: Apache-2.0, identifier: Apache-2.0}
  description: >-
    What E2B's SDKs call, and Sunaba's own routes under /sunaba/v1. sdk.md explains the behaviour.
    Any other route, and any option that is not listed here, gets a 501 that names it. An
    operation's x-right is what RBAC must allow before it starts; each write that it then makes is
    the caller's own.
security: [{ApiKey: []}, {Bearer: []}]
tags:
  - {name: Lifecycle, description: "Sandboxes, their rules and their snapshots"}
  - {name: Commands, description: "The Connect protocol, with its JSON codec"}
  - {name: Files, description: "The same, and plain HTTP for a file's content"}
  - {name: Previews, description: Who may see a sandbox's ports}
  - {name: Console, description: The web console and what it calls}
  - {name: Health, description: For a load balancer}
paths:
  /v2/sandboxes:
    parameters:
      - $ref: "#/components/parameters/Namespace"
    post:
      operationId: create
      tags: [Lifecycle]
      summary: Create a sandbox from a pool or a snapshot
      x-right: create sandboxclaims
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewSandbox"}
      responses:
        "201":
          description: It runs and its rules are enforced
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Sandbox"}
        default: {$ref: "#/components/responses/Failure"}
    get:
      operationId: list
      tags: [Lifecycle]
      summary: List sandboxes
      x-right: list sandboxes
      parameters:
        - $ref: "#/components/parameters/Metadata"
        - {name: state, in: query, schema: {type: string}, description: "running, paused, or both with a comma"}
        - {name: template, in: query, schema: {type: string}}
        - {name: startedAfter, in: query, schema: {type: string, format: date-time}}
        - {name: order, in: query, schema: {enum: [asc, desc], default: desc}, description: By start}
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/NextToken"
      responses:
        "200":
          description: One page
          headers:
            X-Next-Token: {$ref: "#/components/headers/NextToken"}
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/ListedSandbox"}}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes:
    parameters:
      - $ref: "#/components/parameters/Namespace"
    post:
      operationId: createV1
      tags: [Lifecycle]
      summary: Create a sandbox, by default for 15 s
      x-right: create sandboxclaims
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewSandbox"}
      responses:
        "201":
          description: It runs and its rules are enforced
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Sandbox"}
        default: {$ref: "#/components/responses/Failure"}
    get:
      operationId: listV1
      tags: [Lifecycle]
      summary: List the sandboxes that are not paused
      x-right: list sandboxes
      parameters:
        - $ref: "#/components/parameters/Metadata"
      responses:
        "200":
          description: All of them
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/ListedSandbox"}}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/metrics:
    parameters:
      - $ref: "#/components/parameters/Namespace"
    get:
      operationId: metricsOfAll
      tags: [Lifecycle]
      summary: Not supported
      x-right: list sandboxes
      responses:
        "501":
          description: Always
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Error"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{id}:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    get:
      operationId: info
      tags: [Lifecycle]
      summary: Describe a sandbox
      x-right: get sandboxes
      responses:
        "200":
          description: The sandbox
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SandboxInfo"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: kill
      tags: [Lifecycle]
      summary: Delete a sandbox and all that it owns
      x-right: delete sandboxes
      responses:
        "204": {description: It is gone}
        default: {$ref: "#/components/responses/Failure"}
  /v2/sandboxes/{id}/connect:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    post:
      operationId: connect
      tags: [Lifecycle]
      summary: Get a sandbox's tokens, resume it, and extend its life
      x-right: get sandboxes
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Connect"}
      responses:
        "200":
          description: It was running
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Sandbox"}
        "201":
          description: It has resumed
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Sandbox"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{id}/connect:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    post:
      operationId: connectV1
      tags: [Lifecycle]
      summary: Get a sandbox's tokens, resume it, and extend its life
      x-right: get sandboxes
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Connect"}
      responses:
        "200":
          description: It was running
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Sandbox"}
        "201":
          description: It has resumed
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Sandbox"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{id}/resume:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    post:
      operationId: resume
      tags: [Lifecycle]
      summary: Resume a paused sandbox, by default for 15 s
      x-right: patch sandboxes
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Connect"}
      responses:
        "201":
          description: It has resumed
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Sandbox"}
        "409":
          description: It is running
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Error"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{id}/pause:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    post:
      operationId: pause
      tags: [Lifecycle]
      summary: Save a sandbox's memory and disk, and stop it
      x-right: patch sandboxes
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {memory: {const: true}}}
      responses:
        "204": {description: It is saved and its pod is gone}
        "409":
          description: It was paused
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Error"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{id}/timeout:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    post:
      operationId: setTimeout
      tags: [Lifecycle]
      summary: Set a sandbox's end, sooner or later
      x-right: patch sandboxes
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Timeout"}
      responses:
        "204": {description: It is set}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{id}/refreshes:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    post:
      operationId: refresh
      tags: [Lifecycle]
      summary: Make a sandbox last for at least so long
      x-right: patch sandboxes
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Refresh"}
      responses:
        "204": {description: It will}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{id}/network:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    put:
      operationId: setNetwork
      tags: [Lifecycle]
      summary: Replace a sandbox's network rules
      x-right: patch sandboxes
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NetworkUpdate"}
      responses:
        "204": {description: The new are enforced and the old revoked}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{id}/metrics:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    get:
      operationId: metrics
      tags: [Lifecycle]
      summary: Measure a sandbox now
      x-right: create pods/exec
      parameters:
        - {name: start, in: query, schema: {type: integer}, description: Unix seconds}
        - {name: end, in: query, schema: {type: integer}, description: Unix seconds}
      responses:
        "200":
          description: One sample, or none if it is paused or the span is past
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Metric"}}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{id}/fork:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    post:
      operationId: fork
      tags: [Lifecycle]
      summary: Fork a running sandbox
      x-right: get sandboxes
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Fork"}
      responses:
        "201":
          description: How each fork fared
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/ForkResult"}}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{id}/snapshots:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    post:
      operationId: createSnapshot
      tags: [Lifecycle]
      summary: Snapshot a running sandbox
      x-right: get sandboxes
      parameters:
        - $ref: "#/components/parameters/IdempotencyKey"
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewSnapshot"}
      responses:
        "201":
          description: It is stored
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Snapshot"}
        default: {$ref: "#/components/responses/Failure"}
  /snapshots:
    parameters:
      - $ref: "#/components/parameters/Namespace"
    get:
      operationId: listSnapshots
      tags: [Lifecycle]
      summary: List snapshots, by name
      x-right: list sandboxsnapshots
      parameters:
        - {name: sandboxID, in: query, schema: {$ref: "#/components/schemas/Id"}}
        - {name: name, in: query, schema: {type: string}}
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/NextToken"
      responses:
        "200":
          description: One page, which may be short
          headers:
            X-Next-Token: {$ref: "#/components/headers/NextToken"}
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}
        default: {$ref: "#/components/responses/Failure"}
  /templates/{name}:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Name"
    delete:
      operationId: deleteSnapshot
      tags: [Lifecycle]
      summary: Delete a snapshot. A pool is never deleted.
      x-right: delete sandboxsnapshots
      responses:
        "204": {description: It is being deleted}
        default: {$ref: "#/components/responses/Failure"}
  /health:
    parameters:
      - $ref: "#/components/parameters/Target"
    get:
      operationId: isRunning
      tags: [Commands]
      summary: Whether a sandbox runs
      x-right: create pods/exec
      security: &inside [{AccessToken: []}, {ApiKey: []}, {Bearer: []}]
      responses:
        "204": {description: It does}
        "502":
          description: It does not
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Error"}
        default: {$ref: "#/components/responses/Failure"}
  /process.Process/Start:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: startCommand
      tags: [Commands]
      summary: Start a command and follow it
      x-right: create pods/exec
      security: *inside
      parameters:
        - $ref: "#/components/parameters/User"
        - $ref: "#/components/parameters/CallTimeout"
      requestBody:
        required: true
        content:
          application/connect+json:
            schema: {$ref: "#/components/schemas/StartCommand"}
      responses:
        "200":
          description: Events, each in an envelope
          content:
            application/connect+json:
              schema: {$ref: "#/components/schemas/CommandEvent"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /process.Process/Connect:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: connectCommand
      tags: [Commands]
      summary: Follow a command that runs
      x-right: create pods/exec
      security: *inside
      parameters:
        - $ref: "#/components/parameters/CallTimeout"
      requestBody:
        required: true
        content:
          application/connect+json:
            schema: {$ref: "#/components/schemas/Command"}
      responses:
        "200":
          description: Events, each in an envelope
          content:
            application/connect+json:
              schema: {$ref: "#/components/schemas/CommandEvent"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /process.Process/StreamInput:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: streamInput
      tags: [Commands]
      summary: Send a command input, piece by piece
      x-right: create pods/exec
      security: *inside
      requestBody:
        required: true
        content:
          application/connect+json:
            schema: {$ref: "#/components/schemas/InputEvent"}
      responses:
        "200":
          description: Done
          content:
            application/connect+json:
              schema: {$ref: "#/components/schemas/Empty"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /process.Process/SendInput:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: sendInput
      tags: [Commands]
      summary: Send a command input
      x-right: create pods/exec
      security: *inside
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/CommandInput"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Empty"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /process.Process/CloseStdin:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: closeStdin
      tags: [Commands]
      summary: End a command's input
      x-right: create pods/exec
      security: *inside
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Command"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Empty"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /process.Process/SendSignal:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: sendSignal
      tags: [Commands]
      summary: Signal a command
      x-right: create pods/exec
      security: *inside
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/CommandSignal"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Empty"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /process.Process/Update:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: updateCommand
      tags: [Commands]
      summary: Resize a command's terminal
      x-right: create pods/exec
      security: *inside
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/CommandResize"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Empty"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /process.Process/List:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: listCommand
      tags: [Commands]
      summary: List the commands that run
      x-right: create pods/exec
      security: *inside
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Empty"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Commands"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /files:
    parameters:
      - $ref: "#/components/parameters/Target"
      - {name: path, in: query, schema: {type: string}}
      - {name: username, in: query, schema: {type: string}, description: The Unix user}
    get:
      operationId: readFile
      tags: [Files]
      summary: Read a file
      x-right: create pods/exec
      security: *inside
      parameters:
        - {name: Range, in: header, schema: {type: string}, description: One range of bytes}
      responses:
        "200":
          description: Its content
          content:
            application/octet-stream:
              schema: {type: string, contentMediaType: application/octet-stream}
        "206":
          description: The range that was asked for
          content:
            application/octet-stream:
              schema: {type: string, contentMediaType: application/octet-stream}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: writeFiles
      tags: [Files]
      summary: Write a file, or those of a form
      x-right: create pods/exec
      security: *inside
      parameters:
        - {name: Content-Encoding, in: header, schema: {enum: [gzip]}}
      requestBody:
        required: true
        content:
          application/octet-stream:
            schema: {type: string, contentMediaType: application/octet-stream}
          multipart/form-data:
            schema: {$ref: "#/components/schemas/FileForm"}
      responses:
        "200":
          description: What was written
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/WrittenFile"}}
        default: {$ref: "#/components/responses/Failure"}
  /filesystem.Filesystem/Stat:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: stat
      tags: [Files]
      summary: Describe a file
      x-right: create pods/exec
      security: *inside
      parameters:
        - $ref: "#/components/parameters/User"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Path"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OneEntry"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /filesystem.Filesystem/MakeDir:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: makeDir
      tags: [Files]
      summary: Make a directory and those above it
      x-right: create pods/exec
      security: *inside
      parameters:
        - $ref: "#/components/parameters/User"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Path"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OneEntry"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /filesystem.Filesystem/Move:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: move
      tags: [Files]
      summary: Move a file or a directory
      x-right: create pods/exec
      security: *inside
      parameters:
        - $ref: "#/components/parameters/User"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Move"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/OneEntry"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /filesystem.Filesystem/Remove:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: remove
      tags: [Files]
      summary: Remove a file or a tree
      x-right: create pods/exec
      security: *inside
      parameters:
        - $ref: "#/components/parameters/User"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Path"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Empty"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /filesystem.Filesystem/ListDir:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: listDir
      tags: [Files]
      summary: List a directory
      x-right: create pods/exec
      security: *inside
      parameters:
        - $ref: "#/components/parameters/User"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ListDir"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Entries"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /filesystem.Filesystem/WatchDir:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: watchDir
      tags: [Files]
      summary: Follow a directory's changes
      x-right: create pods/exec
      security: *inside
      parameters:
        - $ref: "#/components/parameters/User"
        - $ref: "#/components/parameters/CallTimeout"
      requestBody:
        required: true
        content:
          application/connect+json:
            schema: {$ref: "#/components/schemas/Watch"}
      responses:
        "200":
          description: Events, each in an envelope
          content:
            application/connect+json:
              schema: {$ref: "#/components/schemas/WatchEvent"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /filesystem.Filesystem/CreateWatcher:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: createWatcher
      tags: [Files]
      summary: Start to collect a directory's changes
      x-right: create pods/exec
      security: *inside
      parameters:
        - $ref: "#/components/parameters/User"
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Watch"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Watcher"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /filesystem.Filesystem/GetWatcherEvents:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: getWatcherEvents
      tags: [Files]
      summary: Take the changes that were collected
      x-right: create pods/exec
      security: *inside
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Watcher"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Changes"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /filesystem.Filesystem/RemoveWatcher:
    parameters:
      - $ref: "#/components/parameters/Target"
    post:
      operationId: removeWatcher
      tags: [Files]
      summary: Stop collecting
      x-right: create pods/exec
      security: *inside
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Watcher"}
      responses:
        "200":
          description: Done
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Empty"}
        default: {$ref: "#/components/responses/ConnectFailure"}
  /sunaba/v1/sandboxes/{id}/ports/{port}/links:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/Port"
    post:
      operationId: createLink
      tags: [Previews]
      summary: Make a signed link to a port
      x-right: create pods/portforward
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/NewLink"}
      responses:
        "201":
          description: The link
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Link"}
        default: {$ref: "#/components/responses/Failure"}
  /sunaba/v1/sandboxes/{id}/ports/{port}:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
      - $ref: "#/components/parameters/Port"
    put:
      operationId: setExposure
      tags: [Previews]
      summary: Make a port public or private
      x-right: patch sandboxes
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [public], properties: {public: {type: boolean}}}
      responses:
        "200":
          description: Its URL
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Exposure"}
        default: {$ref: "#/components/responses/Failure"}
  /sunaba/v1/sandboxes/{id}/links:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    delete:
      operationId: revokeLinks
      tags: [Previews]
      summary: Void every link that was made so far
      x-right: patch sandboxes
      responses:
        "204": {description: They are void}
        default: {$ref: "#/components/responses/Failure"}
  /sunaba/v1/sandboxes/{id}/egress:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    get:
      operationId: listEgress
      tags: [Console]
      summary: Recent allowed and refused egress
      x-right: create pods/exec
      parameters:
        - {name: verdict, in: query, schema: {type: string}}
        - {name: seconds, in: query, schema: {type: integer}}
        - {name: limit, in: query, schema: {type: integer}}
      responses:
        "200":
          description: The newest records, oldest first
          content:
            application/json:
              schema: {$ref: "#/components/schemas/EgressLog"}
        default: {$ref: "#/components/responses/Failure"}
  /sunaba/v1/sandboxes/{id}/terminal:
    parameters:
      - $ref: "#/components/parameters/Namespace"
      - $ref: "#/components/parameters/Id"
    get:
      operationId: openTerminal
      tags: [Console]
      summary: Open a shell over a WebSocket, as console.md describes
      x-right: create pods/exec
      parameters:
        - {name: rows, in: query, schema: {type: integer}}
        - {name: columns, in: query, schema: {type: integer}}
      responses:
        "101": {description: The subprotocol is sunaba.terminal.v1}
        default: {$ref: "#/components/responses/Failure"}
  /:
    get:
      operationId: console
      tags: [Console]
      summary: The console's page
      security: []
      responses:
        "200":
          description: The page
          content:
            text/html:
              schema: {type: string}
        default: {$ref: "#/components/responses/Failure"}
  /console/{name}:
    parameters:
      - $ref: "#/components/parameters/Name"
    get:
      operationId: consoleFile
      tags: [Console]
      summary: One of the console's scripts or styles
      security: []
      responses:
        "200":
          description: The file
          content:
            text/*:
              schema: {type: string}
        default: {$ref: "#/components/responses/Failure"}
  /healthz:
    get:
      operationId: health
      tags: [Health]
      summary: Whether the gateway serves
      security: []
      responses:
        "204": {description: It does}
        default: {$ref: "#/components/responses/Failure"}
components:
  securitySchemes:
    ApiKey: {type: apiKey, in: header, name: X-API-KEY}
    Bearer: {type: http, scheme: bearer, description: A token that the API server accepts}
    AccessToken: {type: apiKey, in: header, name: X-Access-Token, description: An envdAccessToken}
  headers:
    NextToken: {schema: {type: string}, description: Present if there is another page}
  responses:
    Failure:
      description: What went wrong
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    ConnectFailure:
      description: What went wrong. A stream that has begun has it in its last envelope.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/ConnectError"}
  parameters:
    Namespace:
      name: X-Sunaba-Namespace
      in: header
      description: By default a service account's own, and otherwise `default`
      schema: {type: string}
    Id: {name: id, in: path, required: true, schema: {$ref: "#/components/schemas/Id"}}
    Name: {name: name, in: path, required: true, schema: {type: string}}
    Port: {name: port, in: path, required: true, schema: {type: integer, minimum: 1, maximum: 65535}}
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: The same caller, key and body get the same object, for as long as that exists.
      schema: {type: string, maxLength: 255}
    Metadata:
      name: metadata
      in: query
      description: Pairs that must all match, as in user=ada&app=web
      schema: {type: string}
    Limit:
      name: limit
      in: query
      description: A page has at most 100.
      schema: {type: integer, minimum: 1, default: 100}
    NextToken: {name: nextToken, in: query, schema: {type: string}}
    Target:
      name: E2b-Sandbox-Id
      in: header
      description: Required, unless the host is 49983-ID under the previews' domain
      schema: {$ref: "#/components/schemas/Id"}
    User:
      name: Authorization
      in: header
      description: Basic, with the Unix user and no password
      schema: {type: string}
    CallTimeout: {name: Connect-Timeout-Ms, in: header, schema: {type: integer}}
  schemas:
    Id: {type: string, pattern: "^[0-9a-f]{40}$"}
    Seconds: {type: integer, minimum: 0, maximum: 2147483647}
    Time: {type: string, format: date-time}
    Texts: {type: object, additionalProperties: {type: string}}
    Empty: {type: object}
    Error:
      type: object
      required: [code, message]
      properties:
        code: {type: integer, description: The HTTP status}
        message: {type: string}
    ConnectError:
      type: object
      required: [code, message]
      properties:
        code: {type: string, examples: [not_found]}
        message: {type: string}

    NewSandbox:
      type: object
      required: [templateID]
      properties:
        templateID: {type: string, description: "A SandboxWarmPool, or a snapshot's id or name"}
        timeout: {$ref: "#/components/schemas/Seconds", default: 300}
        metadata: {$ref: "#/components/schemas/Texts", description: Up to 16 KiB}
        envVars: {$ref: "#/components/schemas/Texts", description: Up to 128 KiB. No object stores them.}
        autoPause: {type: boolean, description: Whether it pauses at its timeout instead of ending}
        secure: {type: boolean, description: Has no effect. Every call needs a credential.}
        allow_internet_access: {$ref: "#/components/schemas/Internet"}
        network: {$ref: "#/components/schemas/Network"}
    Internet: {type: boolean, description: false denies 0.0.0.0/0. true opens nothing.}
    Network:
      type: object
      properties:
        allowOut:
          description: Names, addresses and ranges. 0.0.0.0/0 stands for every public name.
          type: array
          items: {type: string}
        denyOut:
          description: Addresses and ranges. 0.0.0.0/0 leaves only allowOut, and others win over it.
          type: array
          items: {type: string}
        rules:
          description: By host
          type: object
          additionalProperties:
            type: array
            items:
              type: object
              properties:
                transform:
                  type: object
                  properties:
                    headers: {$ref: "#/components/schemas/Texts", writeOnly: true}
        allowPublicTraffic: {const: false}
    NetworkUpdate:
      $ref: "#/components/schemas/Network"
      properties:
        allow_internet_access: {$ref: "#/components/schemas/Internet"}
    Connect:
      type: object
      properties:
        timeout: {$ref: "#/components/schemas/Seconds", default: 300}
        memory: {const: true}
    Timeout:
      type: object
      required: [timeout]
      properties:
        timeout: {$ref: "#/components/schemas/Seconds"}
    Refresh:
      type: object
      properties:
        duration: {$ref: "#/components/schemas/Seconds", default: 15}
    Fork:
      type: object
      properties:
        count: {type: integer, minimum: 1, maximum: 20, default: 1}
        timeout: {$ref: "#/components/schemas/Seconds", default: 300}
    NewSnapshot:
      type: object
      properties:
        name: {type: string, description: The SandboxSnapshot's. It must be free.}
        memory: {const: true}
    SandboxFields:
      type: object
      required: [sandboxID, clientID, templateID, name, namespace, state, ready, metadata, startedAt,
        endAt, cpuCount, memoryMB, diskSizeMB, envdVersion, pausedRetentionSeconds, expiresAt]
      properties:
        sandboxID: {$ref: "#/components/schemas/Id"}
        clientID: {const: sunaba}
        templateID: {type: string, description: Empty for a Sandbox that was written by hand}
        alias: {type: string, description: The same}
        name: {type: string, description: The Sandbox's and its pod's}
        namespace: {type: string}
        state: {enum: [running, paused]}
        ready: {type: boolean, description: false while it starts or if its pod has ended}
        metadata: {$ref: "#/components/schemas/Texts"}
        startedAt: {$ref: "#/components/schemas/Time"}
        endAt: {$ref: "#/components/schemas/Time", description: In the year 9999 if it has no timeout}
        cpuCount: {type: integer}
        memoryMB: {type: integer}
        diskSizeMB: {type: integer}
        envdVersion: {type: string}
        pausedRetentionSeconds: {type: "null"}
        expiresAt: {type: "null"}
        volumeMounts: {type: array, maxItems: 0}
    Access:
      type: object
      required: [envdAccessToken, trafficAccessToken, domain]
      properties:
        envdAccessToken: {type: string, description: "For commands and files, as the caller"}
        trafficAccessToken: {type: string, description: "For previews, as the caller"}
        domain: {type: [string, "null"], description: The previews' domain}
    ListedSandbox: {$ref: "#/components/schemas/SandboxFields", unevaluatedProperties: false}
    Sandbox:
      allOf:
        - $ref: "#/components/schemas/SandboxFields"
        - $ref: "#/components/schemas/Access"
      unevaluatedProperties: false
    SandboxInfo:
      allOf:
        - $ref: "#/components/schemas/SandboxFields"
        - $ref: "#/components/schemas/Access"
      required: [lifecycle, allowInternetAccess]
      properties:
        lifecycle:
          type: object
          properties:
            onTimeout: {enum: [kill, pause]}
            autoResume: {const: false}
        allowInternetAccess: {enum: [false, null]}
        network: {$ref: "#/components/schemas/Network", description: If the caller may read it}
      unevaluatedProperties: false
    ForkResult:
      type: object
      minProperties: 1
      maxProperties: 1
      additionalProperties: false
      properties:
        sandbox: {$ref: "#/components/schemas/Sandbox"}
        error: {$ref: "#/components/schemas/Error"}
    Snapshot:
      type: object
      required: [snapshotID, names]
      properties:
        snapshotID: {type: string, pattern: ":default$"}
        names: {type: array, items: {type: string}}
    Metric:
      description: As the guest reports it. Sizes are in bytes.
      type: object
      required: [timestamp, timestampUnix, cpuCount, cpuUsedPct, memTotal, memUsed, memCache,
        diskTotal, diskUsed]
      properties:
        timestamp: {$ref: "#/components/schemas/Time"}
        timestampUnix: {type: integer}
        cpuCount: {type: integer}
        cpuUsedPct: {type: number, minimum: 0, maximum: 100}
        memTotal: {type: integer}
        memUsed: {type: integer}
        memCache: {type: integer}
        diskTotal: {type: integer}
        diskUsed: {type: integer}

    Bytes: {type: string, contentEncoding: base64}
    Program:
      type: object
      required: [cmd]
      properties:
        cmd: {type: string}
        args: {type: array, items: {type: string}}
        envs: {$ref: "#/components/schemas/Texts"}
        cwd: {type: string}
    Terminal:
      type: object
      properties:
        size: {type: object, properties: {rows: {type: integer}, cols: {type: integer}}}
    Input:
      type: object
      properties:
        stdin: {$ref: "#/components/schemas/Bytes"}
        pty: {$ref: "#/components/schemas/Bytes"}
    StartCommand:
      type: object
      required: [process]
      properties:
        process: {$ref: "#/components/schemas/Program"}
        pty: {$ref: "#/components/schemas/Terminal"}
        tag: {type: string}
        stdin: {type: boolean}
    Command:
      type: object
      required: [process]
      properties:
        process: {type: object, properties: {pid: {type: integer}, tag: {type: string}}}
    CommandInput:
      $ref: "#/components/schemas/Command"
      properties:
        input: {$ref: "#/components/schemas/Input"}
    CommandSignal:
      $ref: "#/components/schemas/Command"
      properties:
        signal: {enum: [SIGNAL_SIGTERM, SIGNAL_SIGKILL]}
    CommandResize:
      $ref: "#/components/schemas/Command"
      properties:
        pty: {$ref: "#/components/schemas/Terminal"}
    InputEvent:
      description: One of these. The first is `start`.
      type: object
      properties:
        start: {$ref: "#/components/schemas/Command"}
        data: {type: object, properties: {input: {$ref: "#/components/schemas/Input"}}}
        keepalive: {$ref: "#/components/schemas/Empty"}
    CommandEvent:
      type: object
      required: [event]
      properties:
        event:
          description: One of these
          type: object
          properties:
            start: {type: object, properties: {pid: {type: integer}}}
            data:
              type: object
              properties:
                stdout: {$ref: "#/components/schemas/Bytes"}
                stderr: {$ref: "#/components/schemas/Bytes"}
                pty: {$ref: "#/components/schemas/Bytes"}
            end:
              type: object
              properties:
                exitCode: {type: integer}
                exited: {type: boolean, description: false if a signal ended it}
                status: {type: string}
                error: {type: string}
            keepalive: {$ref: "#/components/schemas/Empty"}
    Commands:
      type: object
      properties:
        processes:
          type: array
          items:
            type: object
            required: [pid, config]
            properties:
              pid: {type: integer}
              tag: {type: string}
              config: {$ref: "#/components/schemas/Program"}

    Path: {type: object, required: [path], properties: {path: {type: string}}}
    Move:
      type: object
      required: [source, destination]
      properties: {source: {type: string}, destination: {type: string}}
    ListDir: {$ref: "#/components/schemas/Path", properties: {depth: {type: integer}}}
    Watch:
      $ref: "#/components/schemas/Path"
      properties: {recursive: {type: boolean}, includeEntry: {type: boolean}}
    Watcher: {type: object, required: [watcherId], properties: {watcherId: {type: string}}}
    FileForm:
      type: object
      properties:
        file:
          description: A part's filename is its path.
          type: array
          items: {type: string, contentMediaType: application/octet-stream}
    WrittenFile:
      type: object
      required: [name, path, type]
      properties:
        name: {type: string}
        path: {type: string}
        type: {const: file}
        metadata: {$ref: "#/components/schemas/Texts"}
    Entry:
      type: object
      required: [name, path, type, size, mode, permissions, owner, group, modifiedTime]
      properties:
        name: {type: string}
        path: {type: string}
        type: {enum: [FILE_TYPE_FILE, FILE_TYPE_DIRECTORY, FILE_TYPE_SYMLINK]}
        size: {type: string, pattern: "^[0-9]+$"}
        mode: {type: integer}
        permissions: {type: string}
        owner: {type: string}
        group: {type: string}
        modifiedTime: {$ref: "#/components/schemas/Time"}
        isSymlink: {type: boolean}
        symlinkTarget: {type: string}
        metadata: {$ref: "#/components/schemas/Texts"}
    OneEntry:
      type: object
      required: [entry]
      properties:
        entry: {$ref: "#/components/schemas/Entry"}
    Entries:
      type: object
      properties:
        entries: {type: array, items: {$ref: "#/components/schemas/Entry"}}
    Change:
      type: object
      required: [name, type]
      properties:
        name: {type: string}
        type: {type: string, pattern: "^EVENT_TYPE_(CREATE|WRITE|REMOVE|RENAME|CHMOD)$"}
        entry: {$ref: "#/components/schemas/Entry"}
    Changes:
      type: object
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/Change"}}
    WatchEvent:
      description: One of these. The first is `start`.
      type: object
      properties:
        start: {$ref: "#/components/schemas/Empty"}
        filesystem: {$ref: "#/components/schemas/Change"}
        keepalive: {$ref: "#/components/schemas/Empty"}

    NewLink:
      type: object
      properties:
        seconds: {type: integer, minimum: 1, maximum: 604800, default: 3600}
    Link:
      type: object
      required: [url, expiresAt]
      properties:
        url: {type: string}
        expiresAt: {$ref: "#/components/schemas/Time"}
    Exposure:
      type: object
      required: [url, public]
      properties: {url: {type: string}, public: {type: boolean}}
    EgressLog:
      type: object
      required: [records, more]
      properties:
        records: {type: array, items: {type: object}, description: As in audit.md}
        more: {type: boolean, description: Whether older ones were left out}
