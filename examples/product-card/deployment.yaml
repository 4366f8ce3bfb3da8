apiVersion: apps/v1
kind: Deployment
metadata:
  name: product-card
spec:
  replicas: 3
  selector:
    matchLabels: {app: product-card}
  template:
    metadata:
      labels:
        app: product-card
        tablecast.dev/dataset: storefront
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: product-card
          image: product-card:latest # Build it as ../README.md says, and put its name here.
          env:
            - {name: LISTEN, value: "0.0.0.0:8080"}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            tcpSocket: {port: http}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
