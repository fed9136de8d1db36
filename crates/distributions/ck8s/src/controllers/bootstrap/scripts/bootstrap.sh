#!/bin/bash
set -euo pipefail
PATH=$PATH:/snap/bin
if [ ! -f /etc/kubernetes/pki/ca.crt ]; then
    k8s bootstrap --name "$(cat /capi/etc/node-name)" --address "$(cat /capi/etc/microcluster-address)" --file /capi/etc/config.yaml
fi
