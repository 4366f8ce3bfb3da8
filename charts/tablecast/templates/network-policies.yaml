{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tablecast.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tablecast.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: webhook}]
      {{- /* An empty list would let everyone in. */}}
      from: {{ .apiServer | default nil | required "networkPolicy.apiServer must say where the API server's requests come from" | toJson }}
    {{- with .prometheus }}
    - ports: [{port: metrics}]
      from: {{ toJson . }}
    {{- end }}
{{- range .namespaces | default $.Values.namespaces | default nil | required "networkPolicy.namespaces must list the namespaces that have datasets" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "tablecast.globalName" $ }}
  namespace: {{ quote . }}
  labels:
    {{- include "tablecast.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/managed-by: tablecast
      app.kubernetes.io/component: relay
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: relay}]
      from:
        - podSelector:
            matchExpressions: [{key: tablecast.dev/dataset, operator: Exists}]
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}}
          podSelector:
            matchLabels:
              {{- include "tablecast.selector" $ | nindent 14 }}
    {{- with $.Values.networkPolicy.prometheus }}
    - ports: [{port: health}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
