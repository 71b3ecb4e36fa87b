{{- if not .Values.secrets.existingSecret }}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace (include "glnode.name" .)).data | default dict }}
{{- $readToken := .Values.secrets.readToken | b64enc | default (get $stored "read-token") | default (randAlphaNum 40 | b64enc) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "glnode.metadata" (list . "") | nindent 2 }}
data:
  cluster-key: {{ .Values.secrets.clusterKey | b64enc | default (get $stored "cluster-key") | default (randBytes 32 | b64enc) | quote }}
  read-token: {{ $readToken | quote }}
  write-token: {{ .Values.secrets.writeToken | b64enc | default (get $stored "write-token") | default (randAlphaNum 40 | b64enc) | quote }}
{{- if eq (include "glnode.mode" .) "keda" }}
{{- $namespaces := dict }}
{{- range .Values.workloads }}{{ $_ := set $namespaces (.namespace | default $.Release.Namespace) true }}{{ end }}
{{- range $namespace, $_ := omit $namespaces .Release.Namespace }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "glnode.metadata" (list $ "-read" $namespace) | nindent 2 }}
data:
  read-token: {{ quote $readToken }}
{{- end }}
{{- end }}
{{- end }}
