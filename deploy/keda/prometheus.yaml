# Scale the Deployment "checkout" on the higher of the node's replica count and its present load.
# KEDA reads the count from the Prometheus that scrapes the node, so it needs no token of the node's.
# The node needs policy.capacity. docs/kubernetes.md explains each choice.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: checkout
spec:
  scaleTargetRef:
    name: checkout
  minReplicaCount: 1
  maxReplicaCount: 50
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          policies: [{type: Pods, value: 50, periodSeconds: 1}]  # start all replicas of a peak at once
        scaleDown:
          stabilizationWindowSeconds: 60  # the node's count already has hysteresis
  triggers:
    - name: forecast
      type: prometheus
      metadata:
        serverAddress: http://prometheus.default.svc:9090
        # This raises a count above 10 just enough that the HPA's 10% tolerance cannot ignore it.
        query: clamp_min(floor(1.1 * max(glnode_replicas{series="checkout"}) - 0.099), 0)
        threshold: "1"
        # The node withdraws the gauge when it has no count. Without this, KEDA would read that as 0.
        ignoreNullValues: "false"
    # Keep this trigger. It serves a burst that was not forecast, and scales up while the node is down.
    - name: present
      type: prometheus
      metadata:
        serverAddress: http://prometheus.default.svc:9090
        query: sum(rate(http_requests_total{job="checkout"}[1m]))
        threshold: "20"  # policy.capacity
