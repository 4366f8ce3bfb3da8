apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache-refresh
spec:
  replicas: 3
  selector:
    matchLabels: {app: cache-refresh}
  template:
    metadata:
      labels:
        app: cache-refresh
        tablecast.dev/dataset: catalog
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cache-refresh
          image: cache-refresh:latest # Build it as ../README.md says, and put its name here.
          env:
            - {name: LISTEN, value: "0.0.0.0:8080"}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            tcpSocket: {port: http}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
