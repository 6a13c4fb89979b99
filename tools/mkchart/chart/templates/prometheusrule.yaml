{{- with .Values.prometheusRule }}{{ if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: quorate
  namespace: @NAMESPACE@
  labels: {{ toJson .labels }}
spec:
  {{- $.Files.Get "alerts.yaml" | replace "runbook_url: docs" (printf "runbook_url: %s" (trimSuffix "/" .docsURL)) | nindent 2 }}
{{- end }}{{ end }}
