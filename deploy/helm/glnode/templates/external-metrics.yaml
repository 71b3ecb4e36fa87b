{{- if eq (include "glnode.mode" .) "hpa" }}
{{- $name := include "glnode.name" . }}
{{- $clusterSuffix := printf "-%s" .Release.Namespace }}
{{- $tls := (lookup "v1" "Secret" .Release.Namespace (printf "%s-tls" $name)).data }}
{{- if not $tls }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $authority := genCA "glnode" 36500 }}
{{- $certificate := genSignedCert $name nil (list $host) 36500 $authority }}
{{- $tls = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $certificate.Cert) "tls.key" (b64enc $certificate.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "glnode.metadata" (list . "-tls") | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $tls | nindent 2 }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1beta1.external.metrics.k8s.io
  labels:
    {{- include "glnode.labels" . | nindent 4 }}
spec:
  group: external.metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  caBundle: {{ get $tls "ca.crt" }}
  service: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}, port: 8472}
---
# The node's only permission: to read the ConfigMap that says how to authenticate the aggregator.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "glnode.metadata" (list . $clusterSuffix "kube-system") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
