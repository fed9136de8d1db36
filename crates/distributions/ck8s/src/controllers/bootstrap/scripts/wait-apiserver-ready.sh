#!/bin/bash
set -euo pipefail
PATH=$PATH:/snap/bin
until k8s kubectl get --raw /readyz; do
    sleep 1
done
