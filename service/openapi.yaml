openapi: 3.1.0
info:
  title: cer serve
  version: "1"
  description: |
    One compiled model, for many clients. A client fetches `client.json`, uploads its evaluation keys once, and submits jobs.

    A client makes up its own identifier, and keeps it as secret as a password. Keys, jobs and results belong to one
    identifier under one token. To anyone else they do not exist.

    A client must finish all its requests for a job before it decrypts, and make none because of what it then finds.

    Every refusal is an `Error`. Any request can get 401 (no valid token) or 403 (a server without tokens was reached
    by a name that is not a loopback one).
security:
  - token: []
  - {}
paths:
  /healthz:
    get:
      summary: Whether the server takes work
      security: []
      responses:
        "200": { description: It does. }
        "503": { $ref: "#/components/responses/Draining" }
  /metrics:
    get:
      summary: Counters for Prometheus
      responses:
        "200": { description: OpenMetrics text. }
  /openapi.yaml:
    get:
      summary: This document
      security: []
      responses:
        "200": { description: YAML. }
  /v1/client.json:
    get:
      summary: The bundle's `client.json`
      responses:
        "200": { description: "The file. Its `ETag` is the first 32 digits of its BLAKE3 hash." }
        "304": { description: "It is the one that `If-None-Match` names." }
  /v1/model:
    get:
      summary: What this server asks of a client, beyond `client.json`
      responses:
        "200":
          description: Its terms.
          content: { application/json: { schema: { $ref: "#/components/schemas/Terms" } } }
  /v1/keys:
    parameters:
      - $ref: "#/components/parameters/Client"
    get:
      summary: How much of the client's evaluation keys the server has
      responses:
        "200": { $ref: "#/components/responses/Keys" }
    put:
      summary: Uploads `eval.keys`, or a part of it
      description: |
        What has arrived is kept when a connection is cut, so an upload goes on from `received`. A part that starts at 0
        starts the upload anew. A later upload of the same client ends one that is still open.
      parameters:
        - name: Content-Range
          in: header
          description: "`bytes FIRST-LAST/LENGTH`. Without it the body is the whole file."
          schema: { type: string }
      requestBody:
        required: true
        content: { application/octet-stream: {} }
      responses:
        "201":
          description: The keys are whole, checked and on the disk.
          content: { application/json: { schema: { $ref: "#/components/schemas/Keys" } } }
        "202":
          description: The part is kept, and more is to come.
          content: { application/json: { schema: { $ref: "#/components/schemas/Keys" } } }
        "400": { $ref: "#/components/responses/Malformed" }
        "409":
          description: The part does not start at `received`, or the client has keys already and must delete them first.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "411": { $ref: "#/components/responses/NoLength" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "422": { $ref: "#/components/responses/Unusable" }
        "503": { $ref: "#/components/responses/Draining" }
    delete:
      summary: Forgets the client's keys, and its upload
      responses:
        "204": { description: They are gone. }
  /v1/jobs/{job}:
    parameters:
      - $ref: "#/components/parameters/Client"
      - name: job
        in: path
        required: true
        description: A name that the client makes up.
        schema: { type: string, pattern: "^[A-Za-z0-9_-]{1,64}$" }
    put:
      summary: Submits a job, and waits for it
      description: |
        The body is a file from `cer encrypt` with all the secret inputs. If `Terms.public_inputs` names any, a JSON object
        follows that file, with a number or nested lists of numbers for each.

        The job goes on if the connection drops. A client that does not know whether its job arrived asks with GET.
      parameters:
        - $ref: "#/components/parameters/Wait"
      requestBody:
        required: true
        content: { application/octet-stream: {} }
      responses:
        "200": { $ref: "#/components/responses/Result" }
        "202": { $ref: "#/components/responses/Unfinished" }
        "400": { $ref: "#/components/responses/Malformed" }
        "409":
          description: The server has no keys of this client, or the client has a job of this name.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "411": { $ref: "#/components/responses/NoLength" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "422": { $ref: "#/components/responses/Unusable" }
        "429":
          description: The queue, or the client's share of it, is full. `Retry-After` says when to try again.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "500": { $ref: "#/components/responses/Failed" }
        "503": { $ref: "#/components/responses/Draining" }
    get:
      summary: Waits for a job
      parameters:
        - $ref: "#/components/parameters/Wait"
      responses:
        "200": { $ref: "#/components/responses/Result" }
        "202": { $ref: "#/components/responses/Unfinished" }
        "404":
          description: The client has no such job. One that had not finished when the server was killed must be submitted again.
          content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
        "422": { $ref: "#/components/responses/Unusable" }
        "500": { $ref: "#/components/responses/Failed" }
    delete:
      summary: Stops a job, and forgets it and its result
      responses:
        "204": { description: It is gone, or was never there. }
components:
  securitySchemes:
    token: { type: http, scheme: bearer, description: "One of the server's `--tokens`, if it has any." }
  parameters:
    Client:
      name: Cer-Client
      in: header
      required: true
      description: The client's identifier, 32 random bytes.
      schema: { type: string, pattern: "^[0-9a-f]{64}$" }
    Wait:
      name: wait
      in: query
      description: The most seconds to wait for the result.
      schema: { type: number, minimum: 0, maximum: 600, default: 0 }
  schemas:
    Error:
      type: object
      required: [error]
      properties:
        error: { type: string, description: The reason in words for the user. }
    Terms:
      type: object
      required: [public_inputs, derives_keys, most_job_bytes]
      properties:
        public_inputs:
          type: array
          items: { type: string }
          description: The public inputs that each job must bring. The server has the others.
        derives_keys: { type: boolean, description: "Whether it takes the keys of `cer keygen --few`." }
        most_job_bytes: { type: integer }
    Keys:
      type: object
      required: [state, received, length]
      properties:
        state: { enum: [absent, partial, ready] }
        received: { type: integer, description: The bytes that the server has. }
        length: { type: integer, description: The bytes of the whole file; 0 while it is absent. }
        key: { type: string, description: "The keys' fingerprint, as `cer inspect` prints it, once they are ready." }
    Job:
      type: object
      required: [state, done, total]
      properties:
        state: { enum: [queued, loading_keys, running] }
        done: { type: integer, description: The keys that are loaded or the samples that are finished. }
        total: { type: integer, description: "Their number; in the queue, that of the jobs ahead." }
  responses:
    Keys:
      description: The state of the upload.
      content: { application/json: { schema: { $ref: "#/components/schemas/Keys" } } }
    Result:
      description: The result, a file for `cer decrypt`. It is kept until it is deleted or expires.
      headers:
        Server-Timing:
          description: "`run;dur=MILLISECONDS`, the time of the plan alone, unless the server has restarted since."
          schema: { type: string }
      content: { application/octet-stream: {} }
    Unfinished:
      description: The job has not finished.
      content: { application/json: { schema: { $ref: "#/components/schemas/Job" } } }
    Malformed:
      description: A header, a name or a length is wrong, or the body stopped short.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    NoLength:
      description: There is no `Content-Length`.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    TooLarge:
      description: The body is larger than it can be, or the disk or the client's share of it has no room.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Unusable:
      description: The file is damaged, or is for another bundle or other keys, or a public input is wrong.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Failed:
      description: The server could not run the job.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Draining:
      description: The server is finishing its work in order to stop.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
