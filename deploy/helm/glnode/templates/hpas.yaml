{{- if eq (include "glnode.mode" .) "hpa" }}
{{- range (include "glnode.workloads" . | fromYaml).items }}
{{- if or .triggers .gateway }}
{{- fail (printf "workload %s: `triggers` and `gateway` need KEDA; with a plain HPA, set `metrics`" .name) }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ .name | quote }}
  namespace: {{ .namespace | quote }}
  labels:
    {{- include "glnode.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {{ pick . "apiVersion" "kind" "name" | toJson }}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  behavior:
    {{- include "glnode.behavior" (list $ .) | nindent 4 }}
  metrics:
    - type: External
      external:
        metric:
          name: glnode_replicas
          selector:
            matchLabels:
              series: {{ regexReplaceAll "^[_.-]+|[_.-]+$" (regexReplaceAll "[^A-Za-z0-9_.-]" .series "_" | trunc 63) "" | quote }}
        target: {type: AverageValue, averageValue: "1"}
    # A reactive metric serves bursts that were not forecast, and scales up while the node is down.
    {{- with .metrics }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int $.Values.autoscaling.cpuUtilization }}}
    {{- end }}
{{- end }}
{{- end }}
