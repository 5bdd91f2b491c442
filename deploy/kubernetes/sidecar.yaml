# guardband as a native sidecar (Kubernetes 1.29 or later). Edit what is marked EDIT, and make its Secret:
#
#   kubectl create secret generic chat-guardband \
#     --from-literal=store=postgresql://USER:PASSWORD@HOST/DATABASE \
#     --from-literal=model-token="$(openssl rand -hex 24)" \
#     --from-literal=read-token="$(openssl rand -hex 24)" \
#     --from-literal=admin-token="$(openssl rand -hex 24)" \
#     --from-literal=slack-webhook=URL
#
# The sidecars share that database, so a replaced Pod forgets neither evidence nor a kill.
apiVersion: v1
kind: ConfigMap
metadata:
  name: chat-guardband
data:
  guardband.yaml: |
    store: "${file:secrets/store}"
    listen: 0.0.0.0:9788  # Prometheus comes to the Pod's address
    tokens:
      - {token: "${file:secrets/model-token}", scopes: [ingest, read]}
      - {token: "${file:secrets/read-token}", scopes: [read]}
      - {token: "${file:secrets/admin-token}", scopes: [admin]}
    limits: {in_flight_mib: 16}
    # For each source with an `id`. It holds about 10 million events that wait for a label, or 80 million ids.
    cache: {folder: /var/cache/guardband, max_mib: 2048}

    # EDIT: from here on, the rules are an example.
    sources:
      chat:
        type: http
        id: request_id
        remember_ids: 1h
        version: model
        fields: {model: text, user: text, harmful: bool}
      server:
        type: scrape
        url: http://127.0.0.1:8000/metrics
        fields: {replica: text}  # filled with the Pod's name
        retire_after: 2h
        counters:
          requests: http_requests_total{method="POST", handler=~"/v1/.*"}
          errors: http_requests_total{method="POST", handler=~"/v1/.*", status=~"5.."}

    constraints:
      - name: harm-cap
        source: chat
        mean: harmful
        at_most: 2%
        unit: user
        hard: true
        notify: [team]
        kill: chat-serving
      - name: server-error-rate
        source: server
        mean: {count: errors, total: requests}
        at_most: 2%
        by: [replica]
        notify: [team]

    receivers:
      team: {type: slack, webhook_url: "${file:secrets/slack-webhook}"}
    switches:
      chat-serving: {mode: approval}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  replicas: 3
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      automountServiceAccountToken: false
      shareProcessNamespace: false  # or the model could read the sidecar's files through /proc
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # It has no probes, on purpose. The model would wait for a startup probe, and would leave its Service
        # on a failed readiness probe, or during the restart after a failed liveness probe.
        - name: guardband
          image: registry.example.com/guardband:0.2.0  # EDIT
          restartPolicy: Always
          command: [guardband-sidecar, /etc/guardband/guardband.yaml]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: GUARDBAND_REPLICA
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: guardband, containerPort: 9788}
          # Requests equal limits, or a Pod of the class Guaranteed would lose it.
          resources:
            requests: {cpu: 500m, memory: 768Mi, ephemeral-storage: 2560Mi}
            limits: {cpu: 500m, memory: 768Mi}
          securityContext:
            runAsUser: 10001
            runAsGroup: 10001
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: guardband, mountPath: /etc/guardband, readOnly: true}  # a `subPath` would never update
            - {name: guardband-cache, mountPath: /var/cache/guardband}
      containers:
        # EDIT: your model. It posts to /v1/sources/chat/events and asks /v1/switches/chat-serving/allow.
        # Do not mount the volume `guardband` here: with the admin token or the store, it could lift its own kill.
        - name: model
          image: registry.example.com/model/chat:1
          env:
            - {name: GUARDBAND_URL, value: "http://127.0.0.1:9788"}
            - name: GUARDBAND_TOKEN
              valueFrom: {secretKeyRef: {name: chat-guardband, key: model-token, optional: true}}
          ports:
            - {name: http, containerPort: 8000}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        # Both are optional, or the model could not start without them.
        - name: guardband
          projected:
            sources:
              - configMap: {name: chat-guardband, optional: true}
              - secret:
                  name: chat-guardband
                  optional: true
                  items:
                    - {key: store, path: secrets/store}
                    - {key: model-token, path: secrets/model-token}
                    - {key: read-token, path: secrets/read-token}
                    - {key: admin-token, path: secrets/admin-token}
                    - {key: slack-webhook, path: secrets/slack-webhook}
        # It has no `sizeLimit`, since passing one would evict the model too. `cache.max_mib` bounds it.
        - {name: guardband-cache, emptyDir: {}}
