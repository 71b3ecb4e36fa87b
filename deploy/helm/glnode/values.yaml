# docs/kubernetes.md explains the choices. values.schema.json rejects a misspelt key.

image:
  # Build it with deploy/Dockerfile, and push it to a registry that the cluster can reach.
  repository: glnode
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The node's settings, as in glnode.toml (docs/settings.md). This becomes a ConfigMap, so pass secrets
# through `env`. The chart sets ports, the state directory, the key and the tokens.
config:
  step: 1m
  # prometheus:
  #   url: http://prometheus.monitoring.svc:9090
  #   counter: http_requests_total
  #   label: job
  #   scrape_interval: 30s

# What to scale. Each entry gets a HorizontalPodAutoscaler, or a ScaledObject with KEDA.
workloads: []
  # - name: checkout            # the workload's name
  #   capacity: 20              # requests a second that one replica serves at full load
  #   maxReplicas: 50
  #   minReplicas: 1            # 0 needs KEDA and `gateway`
  #   startup: 1m               # from requesting a replica until it serves
  #   series: checkout          # by default, `name`
  #   namespace: shop           # by default, the release's
  #   kind: Deployment
  #   apiVersion: apps/v1
  #   metrics: []               # HPA metrics that replace the reactive CPU metric
  #   triggers: []              # the same for KEDA
  #   gateway:                  # with KEDA: the present requests a second, as a gateway or an ingress counts them
  #     serverAddress: http://prometheus.monitoring.svc:9090
  #     query: sum(rate(nginx_ingress_controller_requests{service="checkout"}[1m]))

autoscaling:
  # hpa: the node serves external.metrics.k8s.io. keda: the chart renders ScaledObjects. none: neither.
  # auto: none without `workloads` and `namespaces`; otherwise keda where its CRDs are installed, else hpa.
  mode: auto
  # The reactive target, in percent of the pods' CPU requests. The forecast provides the headroom. Above 90,
  # pods whose CPU limit equals their request could never exceed the target by the HPA's 10% tolerance.
  cpuUtilization: 90
  # The node's count already has hysteresis, so the HPA's default of 300 s would only add cost.
  scaleDownStabilizationSeconds: 60
  # Whether the cluster honours behavior.scaleUp.tolerance. By default, true from Kubernetes 1.35 with `hpa`.
  configurableTolerance: null
  # Otherwise the node compensates for this, the controller's --horizontal-pod-autoscaler-tolerance.
  clusterTolerance: 0.1
  # Series or patterns that your own HPAs may read, by namespace, such as {shop: ["cart-*"]}.
  namespaces: {}

# Empty values are generated at the first install, and kept across upgrades.
secrets:
  # A Secret with the keys cluster-key, read-token and write-token, in place of the three values below.
  existingSecret: ""
  # From `glnode init --key-only`; the same at every site of a fleet. Several lines are several keys.
  clusterKey: ""
  readToken: ""
  writeToken: ""

peers:
  # Releases in one namespace with the same fleet name find each other through a headless Service.
  fleet: glnode
  # HOST:PORT of sites in other namespaces or clusters.
  seeds: []
  # HOST:PORT at which other clusters reach this site.
  advertise: ""
  # A Service that exposes the peer port, and nothing else, to other clusters.
  service:
    enabled: false
    type: LoadBalancer
    nodePort: null
    annotations: {}

persistence:
  size: 2Gi
  # By default, the cluster's default class.
  storageClass: ""

resources:
  requests:
    cpu: 50m
    memory: 192Mi
  limits:
    cpu: "1"
    memory: 1Gi

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may reach the HTTP API, such as Prometheus and KEDA. Empty admits none.
  apiFrom:
    - podSelector: {}
  # Who may reach the peer port and the external metrics API. Empty admits all; both ports authenticate.
  peersFrom: []
  aggregatorFrom: []

env: []
volumes: []
volumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
