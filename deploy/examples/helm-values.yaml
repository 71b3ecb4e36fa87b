# helm install glnode deploy/helm/glnode --namespace glnode --create-namespace --values THIS_FILE
config:
  prometheus:
    url: http://prometheus.monitoring.svc:9090
    counter: http_requests_total{namespace="shop"}
    label: job
    scrape_interval: 30s

workloads:
  - name: checkout
    namespace: shop
    capacity: 20
    startup: 2m
    maxReplicas: 50
