"""The Kubernetes external metrics API, through which a HorizontalPodAutoscaler reads replica counts."""
