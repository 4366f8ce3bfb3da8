# Runs catalog-service. The label `tablecast.dev/dataset` is all that it needs from Tablecast.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: catalog-service
spec:
  replicas: 3
  selector:
    matchLabels: {app: catalog-service}
  template:
    metadata:
      labels:
        app: catalog-service
        tablecast.dev/dataset: catalog
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: catalog-service
          image: catalog-service:latest # Build it as README.md says, and put its name here.
          env:
            - {name: LISTEN, value: "0.0.0.0:8080"}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            tcpSocket: {port: http}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
