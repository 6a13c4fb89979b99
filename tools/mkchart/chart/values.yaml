# quorate's image. Every control-plane node must be able to pull it, or have it.
image: "@IMAGE@"
# Secrets in @NAMESPACE@ with which to pull it, such as [{name: registry}].
imagePullSecrets: []

# Variables for the operator. It passes HTTPS_PROXY, HTTP_PROXY and NO_PROXY on to
# the agents, for backups. Without them the agents use the API server's.
env: []

# These two need the Prometheus operator.
serviceMonitor:
  enabled: false
  # A Secret in @NAMESPACE@ with the files that
  # `quorate certs issue prometheus --metrics` writes.
  secretName: quorate-metrics
  interval: 30s
  labels: {}

prometheusRule:
  enabled: false
  # Where your copy of quorate's docs directory is served, for the alerts' links.
  docsURL: docs
  labels: {}
