apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "glnode.metadata" (list . "") | nindent 2 }}
data:
  glnode.toml: |
    {{- include "glnode.config" . | nindent 4 }}
