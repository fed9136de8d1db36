#!/bin/bash
set -euo pipefail
shopt -s nullglob globstar
platform=$(cat /capi/images/platform 2>/dev/null || true)
# The path of containerd's socket depends on the snap's version.
socket=/run/containerd/containerd.sock
[ ! -S /var/snap/k8s/common/run/containerd.sock ] || socket=/var/snap/k8s/common/run/containerd.sock
if [ -f /capi/etc/containerd-base-dir ]; then
    base_directory=$(cat /capi/etc/containerd-base-dir)
    socket=$base_directory/run/containerd/containerd.sock
    # Releases before 1.36 use the subdirectory k8s-containerd.
    [ -S "$socket" ] || socket=$base_directory/k8s-containerd/run/containerd/containerd.sock
fi
for archive in /capi/images/**/*.tar; do
    /snap/k8s/current/bin/ctr --namespace k8s.io --address "$socket" image import --platform "$platform" "$archive"
done
