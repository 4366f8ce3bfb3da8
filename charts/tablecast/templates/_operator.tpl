{{/* What the operator's pods and the pod that cleans up after them have in common. */}}
{{- define "tablecast.podSettings" -}}
serviceAccountName: {{ include "tablecast.name" . }}
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* It ends with `args`, so that a caller can add some. */}}
{{- define "tablecast.container" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{- /* Helm reads a number in a values file as a float. */ -}}
{{- $image := printf "%s:%v" .Values.image.repository (kindIs "string" $tag | ternary $tag (int64 $tag)) -}}
name: operator
image: {{ quote $image }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - name: TABLECAST_LOG_FORMAT
    value: json
  - name: TABLECAST_POD_NAME
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  readOnlyRootFilesystem: true
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
args:
  - operator
  - --name={{ include "tablecast.name" . }}
  - --webhook-configuration={{ include "tablecast.globalName" . }}
  - --pod-ip=$(POD_IP)
  - --image={{ $image }}
  - --image-pull-policy={{ .Values.image.pullPolicy }}
  {{- range .Values.image.pullSecrets }}
  - --image-pull-secret={{ . }}
  {{- end }}
  {{- range .Values.namespaces }}
  - --watch-namespace={{ . }}
  {{- end }}
  {{- if .Values.namespaces }}
  - --keep-role={{ include "tablecast.globalName" . }}:datasets
  {{- end }}
{{- end }}
