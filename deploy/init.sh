#!/bin/sh
# Prepares Compose's volumes. It runs at every `up`, and keeps the secrets that it made before.
set -eu
umask 027

# Renamed into place, so that an interrupted run leaves no empty secret.
make_secret() {
    if [ ! -s "$1" ]; then
        od -An -N20 -tx1 /dev/urandom | tr -d ' \n' >"$1.new"
        mv "$1.new" "$1"
    fi
}

cd /secrets
make_secret token
make_secret s3-secret-key
make_secret postgres-password
if [ ! -s connections.json ]; then
    shop='{"url": "postgresql://deltasplit@postgres/shop", "password_file": "postgres-password"}'
    printf '{"format_version": 1, "connections": {"shop": %s}}\n' "$shop" >connections.new
    mv connections.new connections.json
fi
printf '[default]\naws_access_key_id = deltasplit\naws_secret_access_key = %s\n' "$(cat s3-secret-key)" >s3-credentials.new
mv s3-credentials.new s3-credentials

# MinIO takes each folder at the top of its drive for a bucket.
mkdir -p /s3/lake /postgres/db
chown 65532:65532 /secrets/* /output /postgres /postgres/db /s3 /s3/lake
