#!/bin/bash
set -euo pipefail
for name in http https no; do
    [ -f "/capi/etc/$name-proxy" ] || continue
    value=$(cat "/capi/etc/$name-proxy")
    printf '%s_proxy=%s\n%s_PROXY=%s\n' "$name" "$value" "${name^^}" "$value" >>/etc/environment
done
# Restart snapd so that it reads the updated /etc/environment.
systemctl try-restart snapd || true
