# One image for the scheduler, the workers and the flows, which must all run the same code.
#   docker build --file deploy/Dockerfile --tag polyfuse .
FROM python:3.11-slim

COPY pyproject.toml README.md /source/
COPY fusion_core /source/fusion_core
COPY storage /source/storage
COPY flows /source/flows
RUN pip install --no-cache-dir "/source[images]" && rm -r /source

# Mount the certificate for the container's role at /tls. Without one, Dask does not start.
ENV DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True \
    DASK_DISTRIBUTED__COMM__TLS__CA_FILE=/tls/ca.pem \
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT=/tls/cert.pem \
    DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY=/tls/key.pem \
    DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT=/tls/cert.pem \
    DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY=/tls/key.pem \
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT=/tls/cert.pem \
    DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY=/tls/key.pem \
    DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES=[] \
    DASK_DISTRIBUTED__WORKER__HTTP__ROUTES=[] \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/tmp/ui \
    NUMBA_CACHE_DIR=/tmp/numba \
    HOME=/tmp

USER 1000
WORKDIR /data
CMD ["polyfuse", "--help"]
