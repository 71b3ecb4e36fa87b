{{- $servesMetrics := eq (include "glnode.mode" .) "hpa" }}
{{- $scheme := ternary "HTTPS" "HTTP" (ne (dig "api" "tls_cert" "" .Values.config) "") }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "glnode.metadata" (list . "") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "glnode.name" . }}-fleet
  # With the default policy, a pod that fails on an invalid config would block the upgrade that fixes it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "glnode.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "glnode.labels" . | nindent 8 }}
        glnode/fleet: {{ .Values.peers.fleet | quote }}
      annotations:
        checksum/config: {{ print (include "glnode.config" .) (toJson .Values.secrets) | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "glnode.name" . }}
      automountServiceAccountToken: {{ $servesMetrics }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: glnode
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --state-dir, /var/lib/glnode/state]
          env:
            - {name: GLNODE_CONFIG, value: /etc/glnode/config/glnode.toml}
            # For `kubectl exec ... glnode status` and the other clients.
            - name: GLNODE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "glnode.secretName" . }}, key: write-token}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: api, containerPort: 8470}
            - {name: peers, containerPort: 8471}
            {{- if $servesMetrics }}
            - {name: aggregator, containerPort: 8472}
            {{- end }}
          startupProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/glnode}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/glnode/config, readOnly: true}
            - {name: secrets, mountPath: /etc/glnode/secrets, readOnly: true}
            {{- if $servesMetrics }}
            - {name: tls, mountPath: /etc/glnode/tls, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: {{ include "glnode.name" . }}}}
        - {name: secrets, secret: {secretName: {{ include "glnode.secretName" . }}, defaultMode: 288}}  # 0440
        {{- if $servesMetrics }}
        - {name: tls, secret: {secretName: {{ include "glnode.name" . }}-tls, defaultMode: 288}}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- $scheduling := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- range $key, $value := set $scheduling "imagePullSecrets" .Values.image.pullSecrets }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "glnode.metadata" (list . "") | nindent 2 }}
