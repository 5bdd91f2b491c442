{{- $sqlite := eq .Values.store "sqlite" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "guardband.metadata" . | nindent 2 }}
spec:
  {{- if $sqlite }}
  replicas: 1
  strategy: {type: Recreate}
  {{- else }}
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "guardband.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "guardband.labels" . | nindent 8 }}
      annotations:
        {{- /* New rules are reloaded in place. New variables need new Pods. */}}
        checksum/secrets: {{ toJson .Values.secrets | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "guardband.name" . }}
      automountServiceAccountToken: {{ not (empty .Values.rbac) }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "guardband.selector" . | nindent 14 }}
      containers:
        - name: guardband
          {{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, /etc/guardband/guardband.yaml, --wait-for-store]
          envFrom:
            - secretRef: {name: {{ include "guardband.secret" . | quote }}}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: GUARDBAND_REPLICA
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: http, containerPort: 9788}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if not $sqlite }}
          lifecycle:
            # Requests still arrive while the Service learns that this Pod is going.
            preStop: {exec: {command: [sleep, "5"]}}
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: rules, mountPath: /etc/guardband, readOnly: true}
            - {name: data, mountPath: /var/lib/guardband}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: rules
          configMap: {name: {{ include "guardband.name" . }}}
        - name: data
          {{- if $sqlite }}
          persistentVolumeClaim: {claimName: {{ include "guardband.name" . }}}
          {{- else }}
          emptyDir: {}  # for the cache, and for `guardband backup` to write to
          {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
