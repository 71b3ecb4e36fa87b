{{/* Short enough for a StatefulSet's pod labels and for the suffixes of other objects. */}}
{{- define "glnode.name" -}}
{{- ternary .Release.Name (printf "%s-glnode" .Release.Name) (contains "glnode" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "glnode.selectorLabels" -}}
app.kubernetes.io/name: glnode
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "glnode.labels" -}}
{{ include "glnode.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Arguments: the root context, a suffix for the name and, optionally, a namespace. */}}
{{- define "glnode.metadata" -}}
{{- $root := first . -}}
name: {{ include "glnode.name" $root }}{{ index . 1 }}
namespace: {{ ternary (last .) $root.Release.Namespace (eq (len .) 3) | quote }}
labels:
  {{- include "glnode.labels" $root | nindent 2 }}
{{- end -}}

{{- define "glnode.secretName" -}}
{{- .Values.secrets.existingSecret | default (include "glnode.name" .) -}}
{{- end -}}

{{- define "glnode.mode" -}}
{{- if ne .Values.autoscaling.mode "auto" -}}{{ .Values.autoscaling.mode }}
{{- else if not (or .Values.workloads .Values.autoscaling.namespaces) -}}none
{{- else if .Capabilities.APIVersions.Has "keda.sh/v1alpha1" -}}keda
{{- else -}}hpa
{{- end -}}
{{- end -}}

{{/* "true" or empty. KEDA's CRD may be older than the cluster, so it is not inferred there. */}}
{{- define "glnode.hasConfigurableTolerance" -}}
{{- if kindIs "bool" .Values.autoscaling.configurableTolerance -}}
{{- ternary "true" "" .Values.autoscaling.configurableTolerance -}}
{{- else if and (eq (include "glnode.mode" .) "hpa") (semverCompare ">=1.35.0-0" .Capabilities.KubeVersion.Version) -}}true
{{- end -}}
{{- end -}}

{{- define "glnode.tolerance" -}}
{{- if include "glnode.hasConfigurableTolerance" . -}}0{{- else -}}{{ .Values.autoscaling.clusterTolerance }}{{- end -}}
{{- end -}}

{{/* The default scale-up policy at most doubles the count in 15 s, which would delay a forecast peak. */}}
{{- define "glnode.behavior" -}}
{{- $root := first . -}}
scaleUp:
  stabilizationWindowSeconds: 0
  {{- if include "glnode.hasConfigurableTolerance" $root }}
  tolerance: "0"
  {{- end }}
  policies:
    - {type: Pods, value: {{ int (last .).maxReplicas }}, periodSeconds: 1}
scaleDown:
  stabilizationWindowSeconds: {{ int $root.Values.autoscaling.scaleDownStabilizationSeconds }}
{{- end -}}

{{/* `workloads` with defaults filled in, as YAML under the key `items`. */}}
{{- define "glnode.workloads" -}}
{{- $items := list -}}
{{- range .Values.workloads -}}
{{- $defaults := dict "series" .name "namespace" $.Release.Namespace "kind" "Deployment" "apiVersion" "apps/v1" -}}
{{- $workload := merge (deepCopy .) $defaults -}}
{{- $_ := set $workload "minReplicas" (int (ternary .minReplicas 1 (hasKey . "minReplicas"))) -}}
{{- if gt $workload.minReplicas (int .maxReplicas) -}}
{{- fail (printf "workload %s: minReplicas exceeds maxReplicas" .name) -}}
{{- end -}}
{{- if and (eq $workload.minReplicas 0) (not (and (eq (include "glnode.mode" $) "keda") .gateway)) -}}
{{- fail (printf "workload %s: minReplicas 0 needs KEDA and `gateway`, and the series must come from that gateway's or ingress's counter, because a pod's own counter vanishes with the last pod" .name) -}}
{{- end -}}
{{- $items = append $items $workload -}}
{{- end -}}
{{- toYaml (dict "items" $items) -}}
{{- end -}}

{{- define "glnode.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $series := dict -}}
{{- $namespaces := deepCopy .Values.autoscaling.namespaces -}}
{{- range (include "glnode.workloads" . | fromYaml).items -}}
{{- if hasKey $series .series -}}
{{- fail (printf "two workloads follow the series %s; each needs a series of its own" .series) -}}
{{- end -}}
{{- $policy := dict "capacity" .capacity "min_replicas" (int .minReplicas) "max_replicas" (int .maxReplicas) -}}
{{- if hasKey . "startup" }}{{ $_ := set $policy "startup" .startup }}{{ end -}}
{{- $_ := set $series .series $policy -}}
{{- $_ := set $namespaces .namespace (append (get $namespaces .namespace | default list) .series) -}}
{{- end -}}
{{- $seeds := prepend .Values.peers.seeds (printf "%s-fleet.%s.svc:8471" (include "glnode.name" .) .Release.Namespace) -}}
{{- $peers := dict "key_file" "/etc/glnode/secrets/cluster-key" "port" 8471 "seeds" $seeds "mdns" false -}}
{{- with .Values.peers.advertise }}{{ $_ := set $peers "advertise" . }}{{ end -}}
{{- $api := dict "port" 8470 "read_token_file" "/etc/glnode/secrets/read-token" "write_token_file" "/etc/glnode/secrets/write-token" -}}
{{- $_ := set $api "host" (dig "api" "host" "0.0.0.0" $config) -}}
{{- $chart := dict "api" $api "peers" $peers "policy" (dict "series" $series) -}}
{{- if eq (include "glnode.mode" .) "hpa" -}}
{{- $kubernetes := dict "port" 8472 "namespaces" $namespaces "tolerance" (float64 (include "glnode.tolerance" .)) -}}
{{- $_ := set $kubernetes "tls_cert" "/etc/glnode/tls/tls.crt" -}}
{{- $_ := set $kubernetes "tls_key" "/etc/glnode/tls/tls.key" -}}
{{- $_ := set $chart "kubernetes" $kubernetes -}}
{{- end -}}
{{- toToml (mergeOverwrite $config $chart) -}}
{{- end -}}
