# Scale the Deployment "checkout" on the higher of the node's replica count and its present load.
# KEDA queries the node, which needs policy.capacity. docs/kubernetes.md explains each choice.
#
#   kubectl create secret generic glnode --from-file=read-token=/path/to/read.token
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: glnode
spec:
  secretTargetRef:
    - parameter: token
      name: glnode
      key: read-token
---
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
    # `tolerance` raises a count above 10 just enough that the HPA's 10% tolerance cannot ignore it.
    - name: forecast
      type: metrics-api
      metadata:
        url: "http://glnode.default.svc:8470/v1/replicas/checkout?tolerance=0.1"
        valueLocation: replicas
        targetValue: "1"
        authMode: bearer
      authenticationRef:
        name: glnode
    # Keep this trigger. It serves a burst that was not forecast, and scales up while the node is down.
    - name: present
      type: prometheus
      metadata:
        serverAddress: http://prometheus.default.svc:9090
        query: sum(rate(http_requests_total{job="checkout"}[1m]))
        threshold: "20"  # policy.capacity
