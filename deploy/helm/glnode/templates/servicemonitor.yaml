{{- if .Values.serviceMonitor.enabled }}
{{- if dig "api" "tls_cert" "" .Values.config }}
{{- fail "the ServiceMonitor uses plain HTTP inside the cluster; unset config.api.tls_cert, or write your own" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "glnode.metadata" (list . "") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The shipped alerts and dashboard select job="glnode".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "glnode.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: api
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        credentials: {name: {{ include "glnode.secretName" . }}, key: read-token}
{{- end }}
