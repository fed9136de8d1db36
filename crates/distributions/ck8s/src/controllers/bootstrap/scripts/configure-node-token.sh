#!/bin/bash
set -euo pipefail
PATH=$PATH:/snap/bin
k8s x-capi set-node-token "$(cat /capi/etc/node-token)"
