{{/* It always holds "guardband", which the alerts look for in the name of Prometheus' job. */}}
{{- define "guardband.name" -}}
{{- ternary .Release.Name (printf "%s-guardband" .Release.Name) (contains "guardband" .Release.Name) -}}
{{- end }}

{{- define "guardband.secret" -}}
{{- .Values.existingSecret | default (include "guardband.name" .) -}}
{{- end }}

{{- define "guardband.selector" -}}
app.kubernetes.io/name: guardband
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "guardband.labels" -}}
{{ include "guardband.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "guardband.metadata" -}}
name: {{ include "guardband.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "guardband.labels" . | nindent 2 }}
{{- end }}

{{/* The user's text comes first and as it is, so that an error's line number is that of their file. */}}
{{- define "guardband.file" -}}
{{- $text := required "give your rules: --set-file rules=guardband.yaml" .Values.rules -}}
{{- $rules := fromYaml $text -}}
{{- with $rules.Error }}{{ fail (printf "`rules` is not the text of a guardband.yaml: %s" .) }}{{ end -}}
{{- range list "store" "listen" "tls" -}}
{{- if hasKey $rules . }}{{ fail (printf "remove `%s` from the rules: the chart decides it" .) }}{{ end -}}
{{- end -}}
{{ $text }}
store: {{ ternary "${STORE_URL}" "sqlite:////var/lib/guardband/guardband.db" (eq .Values.store "postgresql") | quote }}
listen: {{ ternary "[::]:9788" "0.0.0.0:9788" .Values.ipv6 | quote }}
{{- if and (eq .Values.store "postgresql") (not (hasKey $rules "cache")) }}
cache: {folder: /var/lib/guardband, max_mib: {{ int .Values.cacheMiB }}}
{{- end }}
{{- if not (hasKey $rules "tokens") }}
tokens:
  - {token: "${INGEST_TOKEN}", scopes: [ingest]}
  - {token: "${READ_TOKEN}", scopes: [read]}
  - {token: "${ADMIN_TOKEN}", scopes: [admin]}
{{- end }}
{{- end }}
