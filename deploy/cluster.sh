#!/usr/bin/env bash
# Run a TLS scheduler and its workers until Ctrl-C. FOLDER gets new certificates if it has none.
#
#   cluster.sh FOLDER                         a scheduler and workers on this machine
#   cluster.sh FOLDER tls://SCHEDULER:8786    more workers, for a scheduler elsewhere
set -euo pipefail

folder=${1:?usage: [HOST=127.0.0.1] [PORT=8786] [WORKERS=2] [THREADS=1] [MEMORY=auto] cluster.sh FOLDER [SCHEDULER]}
scheduler=${2:-}
: "${HOST:=127.0.0.1}" "${PORT:=8786}" "${WORKERS:=2}" "${THREADS:=1}" "${MEMORY:=auto}"

[ -e "$folder/dask.yaml" ] || [ -n "$scheduler" ] || "$(dirname "$0")/certificates.sh" "$folder"
DASK_CONFIG=$(cd "$folder" && pwd)/dask.yaml
export DASK_CONFIG
# Dask opens a web port even with no dashboard. It stays on loopback, and dask.yaml gives it no pages.
common=(--host "$HOST" --protocol tls --no-dashboard --dashboard-address 127.0.0.1:0)

started=()
stop() {
  trap '' INT TERM
  for ((last = ${#started[@]} - 1; last >= 0; last--)); do
    kill "${started[last]}" 2>/dev/null || true
    wait "${started[last]}" || true
  done
}
trap stop EXIT
trap 'exit 0' INT TERM

if [ -z "$scheduler" ]; then
  scheduler=tls://$HOST:$PORT
  dask scheduler "${common[@]}" --port "$PORT" &
  started+=($!)
fi
if [ "$WORKERS" -gt 0 ]; then
  dask worker "$scheduler" "${common[@]}" --nworkers "$WORKERS" --nthreads "$THREADS" --memory-limit "$MEMORY" &
  started+=($!)
fi
echo "To use this cluster: DASK_CONFIG=$DASK_CONFIG polyfuse evaluate ... --scheduler $scheduler"
wait "${started[0]}"
