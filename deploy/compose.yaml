# Prefect on Postgres, a TLS scheduler, workers, and the process that serves the flows.
# It does not start until every ${VARIABLE:?} below is set. The UI is at http://127.0.0.1:4200.
name: polyfuse

x-polyfuse: &polyfuse
  image: polyfuse
  pull_policy: never
  build: { context: .., dockerfile: deploy/Dockerfile }
  user: ${POLYFUSE_USER:?set it to UID:GID of the owner of the data and the certificates}
  init: true
  restart: unless-stopped

x-data: &data ${POLYFUSE_FOLDER:?set it to the absolute path of the folder for stores and runs}:/data
x-password: &password ${PREFECT_SERVER_API_AUTH_STRING:?set it to NAME:PASSWORD for the UI}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a new password of letters and digits}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 2s
      retries: 30

  prefect:
    <<: *polyfuse
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: *password
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD:?}@postgres/prefect
      PREFECT_SERVER_UI_API_URL: /api
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 5s
      retries: 30

  scheduler:
    <<: *polyfuse
    command: dask scheduler --protocol tls --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0
    volumes:
      - ${POLYFUSE_TLS:?set it to the absolute path of a folder made by certificates.sh}/scheduler:/tls:ro

  worker:
    <<: *polyfuse
    command: >-
      dask worker tls://scheduler:8786 --nthreads 2 --memory-limit 4GiB
      --no-dashboard --dashboard-address 127.0.0.1:0
    volumes: [*data, "${POLYFUSE_TLS:?}/worker:/tls:ro"]
    depends_on: [scheduler]
    deploy: { replicas: 2 }

  flows:
    <<: *polyfuse
    command: polyfuse serve --scheduler tls://scheduler:8786
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: *password
      PREFECT_HOME: /data/.prefect # A new container finds there which runs the old one left.
    volumes: [*data, "${POLYFUSE_TLS:?}/client:/tls:ro"]
    depends_on:
      prefect: { condition: service_healthy }

volumes:
  database:
