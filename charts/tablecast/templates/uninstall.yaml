{{- /* `lookup` finds nothing under `helm template`, whose output would run this Job at once. */}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "tablecast.name" . | trunc 53 | trimSuffix "-" }}-uninstall
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tablecast.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  # Within the five minutes that Helm waits.
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels:
        {{- $own := dict "app.kubernetes.io/component" "uninstall" }}
        {{- merge $own (include "tablecast.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "tablecast.podSettings" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - {{- include "tablecast.container" . | nindent 10 }}
            - --uninstall
{{- end }}
