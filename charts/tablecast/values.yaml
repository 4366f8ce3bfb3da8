# One image serves the operator, relays, Jobs and sidecars. Build it from the Containerfile.
image:
  repository: tablecast
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. They must exist here and in each namespace that has a dataset.
  pullSecrets: []

# Every replica admits pods, and one of them runs the controller.
replicas: 2

# The namespaces in which datasets work, and to which the operator's rights are limited.
# Empty means all.
namespaces: []

crds:
  # Turn this off if you apply crds/ yourself, or if another release owns the CRD.
  install: true

resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 256Mi

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
