#!/bin/bash
set -euo pipefail
shopt -s nullglob
if [ -f /capi/etc/snap-local-path ]; then
    path=$(cat /capi/etc/snap-local-path)
    what=("$path")
    if [ -d "$path" ]; then
        what=("$path"/*.snap)
    fi
    for assertion in "$path"/*.assert "${path%.snap}".assert; do
        [ ! -f "$assertion" ] || snap ack "$assertion"
    done
elif [ -f /capi/etc/snap-revision ]; then
    what=(k8s --revision "$(cat /capi/etc/snap-revision)")
else
    what=(k8s --channel "$(cat /capi/etc/snap-channel)")
fi
for pause in 3 6 12 24; do
    snap install --classic "${what[@]}" && exit
    sleep "$pause"
done
snap install --classic "${what[@]}"
