# Cenotaph, PostgreSQL and Vault on one host. docs/operations.md has the steps.
name: cenotaph

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-cenotaph: &cenotaph
  <<: *confined
  image: cenotaph:0.3.1
  read_only: true
  tmpfs: [/tmp]

services:
  postgres:
    <<: *confined
    image: postgres:15-bookworm
    user: postgres
    restart: unless-stopped
    shm_size: 256m
    environment:
      POSTGRES_DB: cenotaph
      POSTGRES_PASSWORD: &owner-password ${POSTGRES_PASSWORD:?put a password for the database's owner in deploy/.env}
    volumes:
      - database:/var/lib/postgresql/data
    networks: [backend]
    healthcheck:
      # Over TCP, since the server that initialises a new database listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 60

  vault:
    <<: *confined
    image: hashicorp/vault:2.0.1
    user: vault
    restart: unless-stopped
    entrypoint: [vault, server, -config=/vault/config/vault.hcl]
    volumes:
      - ./compose/vault.hcl:/vault/config/vault.hcl:ro
      - keys:/vault/file
    networks: [backend]

  # It runs to its end at every `up`, and alone has the owner's password, the unseal key and the root token.
  setup:
    <<: *cenotaph
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    entrypoint: [python, /deploy/compose/prepare.py]
    healthcheck: {disable: true}
    environment:
      PGUSER: postgres
      PGPASSWORD: *owner-password
      VAULT_ADDR: http://vault:8200
      DATABASE_URL: postgresql://postgres:5432/cenotaph
      LEDGER: /var/lib/cenotaph/ledger
      SERVICE_CREDENTIALS: /var/lib/cenotaph/credentials
    volumes:
      - ./compose/prepare.py:/deploy/compose/prepare.py:ro
      - ./roles.sql:/deploy/roles.sql:ro
      - unsealing:/home/cenotaph
      - credentials:/var/lib/cenotaph/credentials
      - home:/var/lib/cenotaph/home
      - ledger:/var/lib/cenotaph/ledger
    networks: [backend]
    depends_on:
      postgres: {condition: service_healthy}
      vault: {condition: service_started}

  cenotaph:
    <<: *cenotaph
    pull_policy: never
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      PGUSER: cenotaph
    volumes:
      # It finds .pgpass and .vault-token there.
      - credentials:/home/cenotaph:ro
      - home:/var/lib/cenotaph/home:ro
      - ledger:/var/lib/cenotaph/ledger
    ports: ["127.0.0.1:8400:8400"]
    networks: [backend, default]
    depends_on:
      setup: {condition: service_completed_successfully}

networks:
  backend: {internal: true}

volumes:
  credentials:
  database:
  home:
  keys:
  ledger:
  unsealing:
