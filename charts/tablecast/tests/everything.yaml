# Values that turn every optional part of the chart on.
namespaces: [shop]
certManager: {enabled: true}
monitoring: {monitors: true, alerts: true, dashboard: true, sidecarPort: 7430, labels: {release: prometheus}}
networkPolicy:
  enabled: true
  apiServer: [{ipBlock: {cidr: 10.42.0.1/32}}]
  prometheus: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
