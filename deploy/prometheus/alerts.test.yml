# Each alert fires for the node in trouble, after its delay, and for no other. Run: promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a node that stays down, but not one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="glnode", instance="dead"}', values: 1 1 0 0 0}
      - {series: 'up{job="glnode", instance="restarts"}', values: 1 1 1 0 1}
      - {series: 'up{job="other", instance="foreign"}', values: 0 0 0 0 0}
    alert_rule_test:
      - {eval_time: 2m, alertname: GlnodeDown}
      - eval_time: 3m
        alertname: GlnodeDown
        exp_alerts:
          - exp_labels: {job: glnode, instance: dead, severity: critical}
            exp_annotations: {summary: "dead is down, so its autoscalers get no replica counts."}

  - name: a node that lost its peers, but not one that runs alone on purpose
    interval: 1m
    input_series:
      - {series: 'glnode_neighbours{instance="cut"}', values: 3 0x9}
      - {series: 'glnode_neighbours{instance="linked"}', values: 3 1x9}
      - {series: 'glnode_neighbours{instance="alone"}', values: 0x10}
      - {series: 'glnode_peering_enabled{instance="cut"}', values: 1x10}
      - {series: 'glnode_peering_enabled{instance="linked"}', values: 1x10}
      - {series: 'glnode_peering_enabled{instance="alone"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: GlnodeIsolated}
      - eval_time: 6m
        alertname: GlnodeIsolated
        exp_alerts:
          - exp_labels: {instance: cut, severity: warning}
            exp_annotations: {summary: "cut has no neighbour, and learns alone. Check its seeds, firewall and cluster key."}

  - name: a feed that stopped, but not one removed function or an empty node
    interval: 1m
    input_series:
      - {series: 'glnode_series{instance="starved"}', values: 10x10}
      - {series: 'glnode_series{instance="fed"}', values: 10x10}
      - {series: 'glnode_series{instance="empty"}', values: 0x10}
      - {series: 'glnode_series_stale{instance="starved"}', values: 0 9x9}
      - {series: 'glnode_series_stale{instance="fed"}', values: 1x10}
      - {series: 'glnode_series_stale{instance="empty"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: GlnodeDataStale}
      - eval_time: 6m
        alertname: GlnodeDataStale
        exp_alerts:
          - exp_labels: {instance: starved, severity: critical}
            exp_annotations: {summary: "90% of the series on starved get no new data, so their replica counts will expire."}

  - name: a node worse than naive for an hour, but not one small series or an idle node
    interval: 1m
    input_series:
      - {series: 'glnode_forecast_error{instance="bad", series="a", method="served"}', values: 12x61}
      - {series: 'glnode_forecast_error{instance="bad", series="a", method="naive"}', values: 10x61}
      - {series: 'glnode_forecast_error{instance="good", series="a", method="served"}', values: 50x61}
      - {series: 'glnode_forecast_error{instance="good", series="a", method="naive"}', values: 90x61}
      - {series: 'glnode_forecast_error{instance="good", series="b", method="served"}', values: 3x61}
      - {series: 'glnode_forecast_error{instance="good", series="b", method="naive"}', values: 1x61}
      - {series: 'glnode_forecast_error{instance="idle", series="a", method="served"}', values: 0x61}
      - {series: 'glnode_forecast_error{instance="idle", series="a", method="naive"}', values: 0x61}
    alert_rule_test:
      - {eval_time: 59m, alertname: GlnodeWorseThanNaive}
      - eval_time: 60m
        alertname: GlnodeWorseThanNaive
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "Forecasts on bad are over 10% worse than repeating the last value."}

  - name: steady rejections, but not a single one or those from before a restart
    interval: 1m
    input_series:
      - {series: 'glnode_messages_refused_total{instance="flooded", reason="key"}', values: 0+10x20}
      - {series: 'glnode_messages_refused_total{instance="calm", reason="replay"}', values: 0x9 1x10}
      - {series: 'glnode_messages_refused_total{instance="restarted", reason="key"}', values: 900x9 0x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: GlnodeModelsRejected}
      - eval_time: 18m
        alertname: GlnodeModelsRejected
        exp_alerts:
          - exp_labels: {instance: flooded, reason: key, severity: warning}
            exp_annotations: {summary: "flooded keeps rejecting peers' messages, with reason key."}

  - name: a third of the models do badly on local data, but not an honest few
    interval: 1m
    input_series:
      - {series: 'glnode_messages_refused_total{instance="poisoned", reason="loss"}', values: 0+60x20}
      - {series: 'glnode_messages_received_total{instance="poisoned"}', values: 0+180x20}
      - {series: 'glnode_messages_refused_total{instance="healthy", reason="loss"}', values: 0+5x20}
      - {series: 'glnode_messages_refused_total{instance="healthy", reason="merge"}', values: 0+10x20}
      - {series: 'glnode_messages_received_total{instance="healthy"}', values: 0+180x20}
    alert_rule_test:
      - eval_time: 18m
        alertname: GlnodeModelsRejected
        exp_alerts:
          - exp_labels: {instance: poisoned, reason: loss, severity: warning}
            exp_annotations: {summary: "poisoned keeps rejecting peers' messages, with reason loss."}

  - name: a problem that lasts, but not one that passes
    interval: 1m
    input_series:
      - {series: 'glnode_problem{instance="full", source="storage"}', values: 1x6}
      - {series: 'glnode_problem{instance="brief", source="prometheus"}', values: 1 1 stale}
    alert_rule_test:
      - eval_time: 5m
        alertname: GlnodeProblem
        exp_alerts:
          - exp_labels: {instance: full, source: storage, severity: warning}
            exp_annotations: {summary: "full has a persistent error in storage. glnode status gives the cause."}

  - name: most counts use an earlier forecast, but not one of several
    interval: 1m
    input_series:
      - {series: 'glnode_replicas_stale{instance="late", series="a"}', values: 1x5}
      - {series: 'glnode_replicas_stale{instance="healthy", series="a"}', values: 0x5}
      - {series: 'glnode_replicas_stale{instance="healthy", series="removed"}', values: 1x5}
    alert_rule_test:
      - eval_time: 4m
        alertname: GlnodeReplicasStale
        exp_alerts:
          - exp_labels: {instance: late, severity: warning}
            exp_annotations: {summary: "Most replica counts on late come from an earlier forecast. Check its data source."}

  - name: much unserved load, but not a little, and not where the HPA has as much
    interval: 1m
    input_series:
      - {series: 'glnode_dry_run_requests_total{instance="n", series="short"}', values: 0+1000x60}
      - {series: 'glnode_dry_run_unserved_requests_total{instance="n", series="short", policy="glnode"}', values: 0+30x60}
      - {series: 'glnode_dry_run_unserved_requests_total{instance="n", series="short", policy="hpa"}', values: 0+5x60}
      - {series: 'glnode_dry_run_requests_total{instance="n", series="bursty"}', values: 0+1000x60}
      - {series: 'glnode_dry_run_unserved_requests_total{instance="n", series="bursty", policy="glnode"}', values: 0+30x60}
      - {series: 'glnode_dry_run_unserved_requests_total{instance="n", series="bursty", policy="hpa"}', values: 0+20x60}
      - {series: 'glnode_dry_run_requests_total{instance="n", series="smooth"}', values: 0+1000x60}
      - {series: 'glnode_dry_run_unserved_requests_total{instance="n", series="smooth", policy="glnode"}', values: 0+2x60}
      - {series: 'glnode_dry_run_unserved_requests_total{instance="n", series="smooth", policy="hpa"}', values: 0x60}
    alert_rule_test:
      - eval_time: 45m
        alertname: GlnodeUnderProvisioning
        exp_alerts:
          - exp_labels: {instance: n, series: short, severity: warning}
            exp_annotations: {summary: "Replica counts for short on n leave over 1% of requests unserved, and over twice as many as the HPA would."}
