# Written by `glnode testbed compose`; docs/testbed.md explains it. Start it with `docker compose up`.

x-shared: &shared shared:/var/lib/glnode-testbed  # the cluster key, made at the first start, and the cut links
x-node: &node
  image: ${GLNODE_IMAGE:-glnode}
  pull_policy: never  # node0 builds it
  entrypoint: ["glnode", "testbed", "node", "--profile=default"]
  environment: [GLNODE_PEERS_SHAPING]  # GLNODE_PEERS_SHAPING=netem fails on a kernel without netem
  # A container starts as root to shape its links. The daemon then runs as glnode, with no capability.
  user: root
  cap_add: [NET_ADMIN]
  security_opt: ["no-new-privileges:true"]
  labels: {glnode.testbed.nodes: "10", glnode.testbed.base-port: "8100"}

services:
  node0:
    <<: *node
    build: {context: ".", dockerfile: deploy/Dockerfile, args: [BASE_IMAGE, TORCH_INDEX, TORCH]}
    command: [node0]
    ports: ["127.0.0.1:8100:8470"]
    volumes: ["node0:/var/lib/glnode", *shared]
  node1:
    <<: *node
    command: [node1]
    ports: ["127.0.0.1:8101:8470"]
    volumes: ["node1:/var/lib/glnode", *shared]
  node2:
    <<: *node
    command: [node2]
    ports: ["127.0.0.1:8102:8470"]
    volumes: ["node2:/var/lib/glnode", *shared]
  node3:
    <<: *node
    command: [node3]
    ports: ["127.0.0.1:8103:8470"]
    volumes: ["node3:/var/lib/glnode", *shared]
  node4:
    <<: *node
    command: [node4]
    ports: ["127.0.0.1:8104:8470"]
    volumes: ["node4:/var/lib/glnode", *shared]
  node5:
    <<: *node
    command: [node5]
    ports: ["127.0.0.1:8105:8470"]
    volumes: ["node5:/var/lib/glnode", *shared]
  node6:
    <<: *node
    command: [node6]
    ports: ["127.0.0.1:8106:8470"]
    volumes: ["node6:/var/lib/glnode", *shared]
  node7:
    <<: *node
    command: [node7]
    ports: ["127.0.0.1:8107:8470"]
    volumes: ["node7:/var/lib/glnode", *shared]
  node8:
    <<: *node
    command: [node8]
    ports: ["127.0.0.1:8108:8470"]
    volumes: ["node8:/var/lib/glnode", *shared]
  node9:
    <<: *node
    command: [node9]
    ports: ["127.0.0.1:8109:8470"]
    volumes: ["node9:/var/lib/glnode", *shared]

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.13.2}
    entrypoint:
      - sh
      - -c
      - |
        echo '[{"targets": ["node0:8470", "node1:8470", "node2:8470", "node3:8470", "node4:8470", "node5:8470", "node6:8470", "node7:8470", "node8:8470", "node9:8470"]}]' > /etc/glnode/targets.json
        exec prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    tmpfs: ["/etc/glnode:mode=1777"]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:13.4.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/glnode.json
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - "./deploy/grafana/provisioning:/etc/grafana/provisioning:ro"
      - "./deploy/grafana/dashboards:/etc/grafana/dashboards:ro"

volumes: {shared: {}, prometheus: {}, node0: {}, node1: {}, node2: {}, node3: {}, node4: {}, node5: {}, node6: {}, node7: {}, node8: {}, node9: {}}
