#!/bin/bash
set -euo pipefail
PATH=$PATH:/snap/bin
# k8sd consumes the token before it checks the version and starts the services. A retry cannot
# succeed after one of these errors.
spent_token_pattern='failed to handle rollout-upgrade|CoreTokenRecord not found|worker node info failed: invalid token'
join_cluster() {
    local output status=0
    output=$(k8s join-cluster "$(cat /capi/etc/join-token)" \
        --name "$(cat /capi/etc/node-name)" --address "$(cat /capi/etc/microcluster-address)" --file /capi/etc/config.yaml 2>&1) || status=$?
    echo "$output"
    if [[ $status != 0 && $output =~ $spent_token_pattern ]]; then
        echo "The join token is spent. Correct the cause of the first error above, and replace this machine." >&2
        exit "$status"
    fi
    return "$status"
}
# Retry, because the control plane may be temporarily unavailable.
for pause in 5 15 60 60; do
    join_cluster && exit
    sleep "$pause"
done
join_cluster
