#!/bin/bash
set -euo pipefail
PATH=$PATH:/snap/bin
# This machine has joined, so a failure must not skip the remaining commands.
for pause in 5 15 30; do
    k8s set annotations=k8sd/v1alpha/lifecycle/disable-separate-feature-upgrades=true && exit
    sleep "$pause"
done
echo "Warning: cannot disable k8sd's version check. A later control-plane join may fail." >&2
