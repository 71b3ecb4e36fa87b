# Alerts for nodes scraped under the job name glnode. docs/monitoring.md says what to do about each.
groups:
  - name: glnode
    rules:
      - alert: GlnodeDown
        expr: up{job="glnode"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down, so its autoscalers get no replica counts."

      # A node without a cluster key runs alone on purpose. A live peer is not enough: behind NAT it may be one way.
      - alert: GlnodeIsolated
        expr: glnode_neighbours == 0 and glnode_peering_enabled == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no neighbour, and learns alone. Check its seeds, firewall and cluster key."

      # One stale series is usually a function that was removed. Most of them at once means that the source failed.
      - alert: GlnodeDataStale
        expr: glnode_series_stale / glnode_series > 0.5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the series on {{ $labels.instance }} get no new data, so their replica counts will expire."

      # The count comes from an earlier forecast, and is withdrawn when that forecast ends.
      - alert: GlnodeReplicasStale
        expr: avg without (series) (glnode_replicas_stale) > 0.5
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "Most replica counts on {{ $labels.instance }} come from an earlier forecast. Check its data source."

      # One unforeseen burst hits both policies, so the alert needs a clear difference over hours.
      - alert: GlnodeUnderProvisioning
        expr: >-
          sum without (policy) (increase(glnode_dry_run_unserved_requests_total{policy="glnode"}[6h]))
          > 0.01 * increase(glnode_dry_run_requests_total[6h])
          > 2 * sum without (policy) (increase(glnode_dry_run_unserved_requests_total{policy="hpa"}[6h]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Replica counts for {{ $labels.series }} on {{ $labels.instance }} leave over 1% of requests unserved, and over twice as many as the HPA would."

      # A ratio of sums, so that idle series, with both errors at 0, have no weight.
      - alert: GlnodeWorseThanNaive
        expr: >-
          sum without (series, method) (glnode_forecast_error{method="served"})
          > 1.1 * sum without (series, method) (glnode_forecast_error{method="naive"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Forecasts on {{ $labels.instance }} are over 10% worse than repeating the last value."

      # An honest peer's model sometimes has a high local loss, so those reasons are judged as a fraction.
      - alert: GlnodeModelsRejected
        expr: >-
          increase(glnode_messages_refused_total[10m]) > 5
          unless increase(glnode_messages_refused_total{reason=~"loss|merge"}[10m])
          < ignoring (reason) group_left 0.2 * increase(glnode_messages_received_total[10m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps rejecting peers' messages, with reason {{ $labels.reason }}."

      - alert: GlnodeProblem
        expr: glnode_problem == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a persistent error in {{ $labels.source }}. glnode status gives the cause."
