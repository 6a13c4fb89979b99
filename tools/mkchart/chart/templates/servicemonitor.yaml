{{- with .Values.serviceMonitor }}{{ if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: quorate
  namespace: @NAMESPACE@
  labels: {{ toJson .labels }}
spec:
  # The alerts look for a job whose name contains "quorate".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: quorate
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      scheme: https
      interval: {{ .interval | quote }}
      tlsConfig:
        serverName: @SERVER_NAME@
        ca:
          secret: {name: {{ .secretName | quote }}, key: ca.crt}
        cert:
          secret: {name: {{ .secretName | quote }}, key: prometheus.crt}
        keySecret: {name: {{ .secretName | quote }}, key: prometheus.key}
{{- end }}{{ end }}
