#!/bin/bash
set -euo pipefail
PATH=$PATH:/snap/bin
k8s x-capi set-auth-token "$(cat /capi/etc/token)"
