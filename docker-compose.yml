# A whole cluster on one machine: three etcd members, a master and its standby, and trainers that
# read the example data. docs/operating/masters.md lists the variables.
#
#   docker compose up --scale trainer=4

x-build: &build
  context: .
  dockerfile: deploy/Dockerfile
  args:
    RUST_IMAGE: ${RUST_IMAGE:-rust:1-bookworm}
    BASE_IMAGE: ${BASE_IMAGE:-debian:bookworm-slim}
    CARGO_PROFILE: ${CARGO_PROFILE:-release}

x-etcd: &etcd
  build: { <<: *build, target: etcd }
  restart: unless-stopped
  environment:
    ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
    ETCD_LISTEN_PEER_URLS: http://0.0.0.0:2380
    ETCD_INITIAL_CLUSTER: etcd1=http://etcd1:2380,etcd2=http://etcd2:2380,etcd3=http://etcd3:2380
    # Masters never compact. Without this, etcd keeps every write until it is full.
    ETCD_AUTO_COMPACTION_MODE: periodic
    ETCD_AUTO_COMPACTION_RETENTION: 5m
    ETCD_LOGGER: zap
    ETCD_LOG_LEVEL: error
  healthcheck:
    test: [CMD, etcdctl, endpoint, health]
    interval: 3s
    timeout: 10s
    start_period: 2m

x-master: &master
  build: { <<: *build, target: croupier }
  restart: unless-stopped
  depends_on:
    etcd1: { condition: service_healthy }
    etcd2: { condition: service_healthy }
    etcd3: { condition: service_healthy }
  environment:
    CROUPIER_LISTEN: 0.0.0.0:7070
    # Only this machine can reach the masters. For more, set CROUPIER_TOKEN here and on trainers.
    CROUPIER_INSECURE: "true"
    CROUPIER_ETCD: http://etcd1:2379,http://etcd2:2379,http://etcd3:2379
  healthcheck:
    # Healthy when it leads, or is a standby that can point to the leader.
    test: [CMD, croupier, status, --addr, "127.0.0.1:7070"]
    interval: 3s
    timeout: 10s
    start_period: 2m

services:
  etcd1:
    <<: *etcd
    command: --name etcd1 --advertise-client-urls http://etcd1:2379 --initial-advertise-peer-urls http://etcd1:2380
    volumes: ["etcd1:/data"]
  etcd2:
    <<: *etcd
    command: --name etcd2 --advertise-client-urls http://etcd2:2379 --initial-advertise-peer-urls http://etcd2:2380
    volumes: ["etcd2:/data"]
  etcd3:
    <<: *etcd
    command: --name etcd3 --advertise-client-urls http://etcd3:2379 --initial-advertise-peer-urls http://etcd3:2380
    volumes: ["etcd3:/data"]

  master1:
    <<: *master
    command: master --advertise master1:7070 --data-root /data
    ports: ["127.0.0.1:${MASTER1_PORT-7070}:7070"]
  master2:
    <<: *master
    command: master --advertise master2:7070 --data-root /data
    ports: ["127.0.0.1:${MASTER2_PORT-7071}:7070"]

  trainer:
    build: { <<: *build, target: croupier }
    command: read /data --shuffle ${READ_FLAGS:---passes 100}
    scale: 2
    depends_on:
      master1: { condition: service_healthy }
      master2: { condition: service_healthy }
    environment:
      CROUPIER_ADDR: master1:7070,master2:7070

volumes:
  etcd1:
  etcd2:
  etcd3:
