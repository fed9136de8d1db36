#!/bin/bash
set -euo pipefail
PATH=$PATH:/snap/bin
url=$(cat /capi/etc/snapstore-proxy-scheme)://$(cat /capi/etc/snapstore-proxy-domain)/v2/auth/store/assertions
use_store() {
    { command -v curl >/dev/null || snap install curl; } &&
        curl --fail --silent --show-error --location "$url" | snap ack /dev/stdin &&
        snap set core proxy.store="$(cat /capi/etc/snapstore-proxy-id)"
}
for _ in 1 2 3 4; do
    use_store && exec systemctl restart snapd
    sleep 5
done
use_store
systemctl restart snapd
