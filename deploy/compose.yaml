# APP_KEY=... OPS_KEY=... TYPESAFE_API_KEY=... OPENAI_API_KEY=... docker compose -f deploy/compose.yaml up
name: probity
services:
  probity:
    build: ..
    ports: ["127.0.0.1:8080:8080"]
    environment:
      REDIS_URL: redis://valkey:6379
      APP_KEY: ${APP_KEY:?}
      OPS_KEY: ${OPS_KEY:?}
      TYPESAFE_API_KEY: ${TYPESAFE_API_KEY:?}
      OPENAI_API_KEY: ${OPENAI_API_KEY:?}
    # Mount the directory, because an editor that replaces the file would break a file mount.
    volumes: ["./config:/etc/probity:ro", "state:/var/lib/probity"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 130s
    restart: unless-stopped
    depends_on: [valkey]
  valkey:
    image: valkey/valkey:8-alpine
    command: [valkey-server, --appendonly, "yes"]
    volumes: ["valkey:/data"]
    restart: unless-stopped
volumes:
  state:
  valkey:
