apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tablecast.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "tablecast.selector" . | nindent 6 }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        {{- merge (include "tablecast.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "tablecast.podSettings" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tablecast.selector" . | nindent 14 }}
      containers:
        - {{- include "tablecast.container" . | nindent 10 }}
            {{- with .Values.monitoring.sidecarPort }}
            - --sidecar-metrics-port={{ . }}
            {{- end }}
          {{- if .Values.certManager.enabled }}
            - --certificate-dir=/var/run/secrets/webhook
          volumeMounts:
            - {name: certificate, mountPath: /var/run/secrets/webhook, readOnly: true}
          {{- end }}
          ports:
            - name: webhook
              containerPort: 9443
            - name: metrics
              containerPort: 8080
          readinessProbe:
            httpGet: {path: /healthz, port: webhook, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: webhook, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
      {{- if .Values.certManager.enabled }}
      volumes:
        - name: certificate
          secret: {secretName: {{ include "tablecast.name" . }}-certificate}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tablecast.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tablecast.selector" . | nindent 6 }}
