#!/usr/bin/env bash
# Make the certificates for one Dask cluster: FOLDER/{scheduler,worker,client}/{ca,cert,key}.pem,
# and FOLDER/dask.yaml, which points Dask at them. Whoever holds a key can run code on the cluster.
set -euo pipefail

folder=${1:?usage: certificates.sh FOLDER}
if [ -e "$folder/dask.yaml" ]; then
  echo "$folder already holds certificates. Choose another folder." >&2
  exit 2
fi
umask 077
mkdir -p "$folder"
cd "$folder"
new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
trap 'rm -f ca.key ca.pem openssl.log' EXIT # With the authority's key gone, nobody can add a certificate.
trap 'cat openssl.log >&2' ERR

openssl req -x509 "${new_key[@]}" -days 365 -subj /CN=polyfuse-ca -keyout ca.key -out ca.pem 2>openssl.log
for role in scheduler worker client; do
  mkdir -p $role
  openssl req "${new_key[@]}" -subj /CN=$role -keyout $role/key.pem 2>openssl.log |
    openssl x509 -req -CA ca.pem -CAkey ca.key -set_serial "0x$(openssl rand -hex 8)" -days 365 \
      -out $role/cert.pem 2>>openssl.log
  cp ca.pem $role/
done

here=${PWD//\'/\'\'}
cat >dask.yaml <<END
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: '$here/client/ca.pem'
      scheduler: {cert: '$here/scheduler/cert.pem', key: '$here/scheduler/key.pem'}
      worker: {cert: '$here/worker/cert.pem', key: '$here/worker/key.pem'}
      client: {cert: '$here/client/cert.pem', key: '$here/client/key.pem'}
  scheduler:
    http: {routes: []}
    worker-ttl: 2 minutes
  worker:
    http: {routes: []}
END
