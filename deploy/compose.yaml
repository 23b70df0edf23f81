# Three nodes behind HAProxy, which serves 127.0.0.1:5672, 1883, 15672 and 15675. See docs/deployment.md.
name: leveret

x-node: &node
  image: leveret:0.1.0
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 1g
  stop_grace_period: 30s

x-settings: &settings
  LEVERET_PEERS: leveret-1,leveret-2,leveret-3
  LEVERET_CLUSTER_SECRET: ${LEVERET_CLUSTER_SECRET:?set it to 32 random characters or more}
  LEVERET_ADMIN_PASSWORD: ${LEVERET_ADMIN_PASSWORD:?set it to the password of the user admin}
  LEVERET_PROXY_FROM: &balancer 172.30.56.2
  # For commands in the container: docker compose exec leveret-1 leveret status
  LEVERET_URL: http://admin@127.0.0.1:15672
  LEVERET_PASSWORD: ${LEVERET_ADMIN_PASSWORD}

services:
  leveret-1:
    <<: *node
    environment: {<<: *settings, LEVERET_ADVERTISE: leveret-1}
    volumes: ["data-1:/var/lib/leveret"]
  leveret-2:
    <<: *node
    environment: {<<: *settings, LEVERET_ADVERTISE: leveret-2}
    volumes: ["data-2:/var/lib/leveret"]
  leveret-3:
    <<: *node
    environment: {<<: *settings, LEVERET_ADVERTISE: leveret-3}
    volumes: ["data-3:/var/lib/leveret"]
  haproxy:
    image: haproxy:lts-alpine
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:1883:1883", "127.0.0.1:15672:15672", "127.0.0.1:15675:15675"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    networks:
      default:
        ipv4_address: *balancer

networks:
  default:
    ipam:
      # The nodes trust the balancer's address, so it lies outside the range that is handed out.
      config: [{subnet: 172.30.56.0/24, gateway: 172.30.56.1, ip_range: 172.30.56.128/25}]

volumes:
  data-1:
  data-2:
  data-3:
