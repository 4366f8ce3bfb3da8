{{- define "tablecast.name" -}}
{{- $name := contains "tablecast" .Release.Name | ternary .Release.Name (printf "%s-tablecast" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{/* For what is outside the release's namespace, where two releases may have one name. */}}
{{- define "tablecast.globalName" -}}
{{ include "tablecast.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "tablecast.selector" -}}
app.kubernetes.io/name: tablecast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "tablecast.labels" -}}
{{ include "tablecast.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "tablecast.metadata" -}}
name: {{ include "tablecast.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tablecast.labels" . | nindent 2 }}
{{- end }}

{{/* The same for one of several objects. It takes a list of the root and a suffix. */}}
{{- define "tablecast.metadataOf" -}}
{{- $metadata := include "tablecast.metadata" (first .) | fromYaml -}}
{{- set $metadata "name" (printf "%s-%s" $metadata.name (last .)) | toYaml -}}
{{- end }}
