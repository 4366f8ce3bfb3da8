{{- $name := include "tablecast.name" . }}
{{- $global := include "tablecast.globalName" . }}

{{- /* A role and its binding, for the whole cluster if there is no namespace. */}}
{{- define "tablecast.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- range $object := list $kind (printf "%sBinding" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $object }}
metadata:
  name: {{ $.name }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "tablecast.labels" $.root | nindent 4 }}
{{- if eq $object $kind }}
rules:
  {{- include $.rules $.root | trim | nindent 2 }}
{{- else }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $.name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tablecast.name" $.root }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "tablecast.datasetRules" }}
- apiGroups: [tablecast.dev]
  resources: [replicateddatasets]
  verbs: [get, list, watch, patch]
- apiGroups: [tablecast.dev]
  resources: [replicateddatasets/status]
  verbs: [patch]
# No list and no watch.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, update, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [services]
  verbs: [create, patch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [create, patch]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [create, patch, delete]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list, watch, create, delete, deletecollection]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "tablecast.ownRules" }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "tablecast.name" . }}-webhook]
  verbs: [get, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "tablecast.name" . }}]
  verbs: [get, update]
# RBAC cannot limit `create` to a name.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "tablecast.clusterRules" }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ include "tablecast.globalName" . }}]
  verbs: [get, update]
# Its uid tells this cluster from others that reach the same bucket or database.
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: [kube-system]
  verbs: [get]
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tablecast.metadata" . | nindent 2 }}
{{- include "tablecast.grant" (dict "root" . "name" $name "namespace" .Release.Namespace "rules" "tablecast.ownRules") }}
{{- include "tablecast.grant" (dict "root" . "name" $global "rules" "tablecast.clusterRules") }}
{{- range .Values.namespaces | default (list "") }}
{{- include "tablecast.grant" (dict "root" $ "name" (printf "%s:datasets" $global) "namespace" . "rules" "tablecast.datasetRules") }}
{{- end }}
---
# Those who can edit a namespace can already read its Secrets and run pods in it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}:edit
  labels:
    {{- include "tablecast.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [tablecast.dev]
    resources: [replicateddatasets]
    verbs: [create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}:view
  labels:
    {{- include "tablecast.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [tablecast.dev]
    resources: [replicateddatasets]
    verbs: [get, list, watch]
