# quorate's image. Every control-plane node must be able to pull it, or have it.
image: "@IMAGE@"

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
