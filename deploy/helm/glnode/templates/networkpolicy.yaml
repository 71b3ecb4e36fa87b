{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "glnode.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "glnode.selectorLabels" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: peers}]
      from: {{ toJson .peersFrom }}
    {{- if .apiFrom }}
    - ports: [{port: api}]
      from: {{ toJson .apiFrom }}
    {{- end }}
    {{- if eq (include "glnode.mode" $) "hpa" }}
    - ports: [{port: aggregator}]
      from: {{ toJson .aggregatorFrom }}
    {{- end }}
    {{- if eq (include "glnode.mode" $) "keda" }}
    - ports: [{port: api}]
      from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app: keda-operator}
    {{- end }}
{{- end }}
{{- end }}
