apiVersion: v1
kind: Service
metadata:
  {{- include "glnode.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "glnode.selectorLabels" . | nindent 4 }}
  ports:
    - {name: api, port: 8470, targetPort: api}
    {{- if eq (include "glnode.mode" .) "hpa" }}
    - {name: aggregator, port: 8472, targetPort: aggregator}
    {{- end }}
---
# Its DNS name resolves to every pod of the fleet in this namespace, and is the node's first seed.
apiVersion: v1
kind: Service
metadata:
  {{- include "glnode.metadata" (list . "-fleet") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: glnode
    glnode/fleet: {{ .Values.peers.fleet | quote }}
  ports:
    - {name: peers, port: 8471, targetPort: peers}
{{- with .Values.peers.service }}
{{- if .enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "glnode.metadata" (list $ "-peers") | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  type: {{ .type }}
  selector:
    {{- include "glnode.selectorLabels" $ | nindent 4 }}
  ports:
    - name: peers
      port: 8471
      targetPort: peers
      {{- with .nodePort }}
      nodePort: {{ int . }}
      {{- end }}
{{- end }}
{{- end }}
