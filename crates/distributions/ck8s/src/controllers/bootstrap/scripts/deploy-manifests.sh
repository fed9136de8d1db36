#!/bin/bash
set -euo pipefail
PATH=$PATH:/snap/bin
shopt -s nullglob globstar
for manifest in /capi/manifests/**/*.yaml; do
    k8s kubectl apply -f "$manifest"
done
