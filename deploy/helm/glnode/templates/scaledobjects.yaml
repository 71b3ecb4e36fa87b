{{- if eq (include "glnode.mode" .) "keda" }}
{{- $name := include "glnode.name" . }}
{{- $workloads := (include "glnode.workloads" . | fromYaml).items }}
{{- if dig "api" "tls_cert" "" .Values.config }}
{{- fail "the ScaledObjects use plain HTTP inside the cluster; unset config.api.tls_cert, or write your own from deploy/keda" }}
{{- end }}
{{- $namespaces := dict }}
{{- range $workloads }}{{ $_ := set $namespaces .namespace true }}{{ end }}
{{- range $namespace, $_ := $namespaces }}
{{- /* A TriggerAuthentication reads only Secrets of its own namespace. secret.yaml copies the token there. */}}
{{- $isLocal := eq $namespace $.Release.Namespace }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "glnode.metadata" (list $ "" $namespace) | nindent 2 }}
spec:
  secretTargetRef:
    - parameter: token
      name: {{ if or $isLocal $.Values.secrets.existingSecret }}{{ include "glnode.secretName" $ }}{{ else }}{{ $name }}-read{{ end }}
      key: read-token
{{- end }}
{{- range $workload := $workloads }}
{{- if .metrics }}
{{- fail (printf "workload %s: `metrics` is for a plain HPA; with KEDA, set `triggers`" .name) }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ .name | quote }}
  namespace: {{ .namespace | quote }}
  labels:
    {{- include "glnode.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {{ pick . "apiVersion" "kind" "name" | toJson }}
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  pollingInterval: 10
  cooldownPeriod: {{ int $.Values.autoscaling.scaleDownStabilizationSeconds }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        {{- include "glnode.behavior" (list $ .) | nindent 8 }}
  triggers:
    - name: glnode
      type: metrics-api
      metricType: AverageValue
      metadata:
        url: "http://{{ $name }}.{{ $.Release.Namespace }}.svc:8470/v1/replicas/{{ urlquery .series | replace "+" "%20" }}?tolerance={{ include "glnode.tolerance" $ }}"
        valueLocation: replicas
        targetValue: "1"
        authMode: bearer
      authenticationRef:
        name: {{ $name }}
    # A reactive trigger serves bursts that were not forecast, and scales up while the node is down.
    {{- with .gateway }}
    - name: gateway
      type: prometheus
      metadata:
        serverAddress: {{ quote .serverAddress }}
        query: {{ quote .query }}
        threshold: {{ quote $workload.capacity }}
    {{- end }}
    {{- with .triggers }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    {{- if not (or .gateway .triggers) }}
    - name: cpu
      type: cpu
      metricType: Utilization
      metadata:
        value: {{ quote $.Values.autoscaling.cpuUtilization }}
    {{- end }}
{{- end }}
{{- end }}
