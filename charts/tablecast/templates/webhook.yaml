apiVersion: v1
kind: Service
metadata:
  {{- include "tablecast.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "tablecast.selector" . | nindent 4 }}
  ports:
    - name: https
      port: 443
      targetPort: webhook
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "tablecast.globalName" . }}
  labels:
    {{- include "tablecast.labels" . | nindent 4 }}
  {{- if .Values.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "tablecast.name" . }}
  {{- end }}
webhooks:
  - name: inject.tablecast.dev
    admissionReviewVersions: [v1]
    # The operator or cert-manager fills in caBundle, so every render of the chart is the same.
    clientConfig:
      service:
        name: {{ include "tablecast.name" . }}
        namespace: {{ .Release.Namespace | quote }}
        path: /inject
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
    # A labelled pod never starts without its copy, and no other pod depends on the operator.
    failurePolicy: Fail
    objectSelector:
      matchExpressions:
        - key: tablecast.dev/dataset
          operator: Exists
    {{- with .Values.namespaces }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ toJson . }}
    {{- end }}
    reinvocationPolicy: IfNeeded
    # It may make the ConfigMap that the pod is to mount.
    sideEffects: NoneOnDryRun
