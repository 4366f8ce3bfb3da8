{{- if .Values.certManager.enabled }}
{{- $name := include "tablecast.name" . }}
# An authority between the two, so that a renewal leaves the webhook's caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "tablecast.metadataOf" (list . "root") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tablecast.metadataOf" (list . "authority") | nindent 2 }}
spec:
  isCA: true
  commonName: Tablecast authority
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  secretName: {{ $name }}-authority
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "tablecast.metadataOf" (list . "authority") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-authority}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tablecast.metadata" . | nindent 2 }}
spec:
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  secretName: {{ $name }}-certificate
  issuerRef: {name: {{ $name }}-authority}
{{- end }}
