#!/bin/bash
set -euo pipefail
# The snap runs its own kubelet and containerd. The image may not have these units.
for service in kubelet containerd; do
    systemctl disable --now "$service" >/dev/null 2>&1 || true
done
