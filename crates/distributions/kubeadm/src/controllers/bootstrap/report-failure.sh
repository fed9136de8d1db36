#!/bin/sh
# Usage: report-failure.sh KUBEADM_STATUS [TOKEN_ID]
# Prints the errors of the component that made kubeadm fail. With TOKEN_ID, also stores them in the cluster.
component=kubelet restart_count=0 log=''
for name in etcd kube-apiserver kube-controller-manager kube-scheduler; do
    for file in /var/log/pods/kube-system_"$name"-*/"$name"/*.log; do
        if [ -s "$file" ] && [ "$(basename "$file" .log)" -gt "$restart_count" ]; then
            component=$name restart_count=$(basename "$file" .log) log=$(cut -d ' ' -f 4- "$file")
        fi
    done
done
if [ -z "$log" ] && [ -e /var/lib/kubelet/kubeadm-flags.env ]; then
    log=$({ journalctl -q -u kubelet -o cat -n 60; tail -n 60 /var/log/kubelet.log; } 2>/dev/null)
fi
if [ -n "$log" ]; then
    errors=$(printf '%s\n' "$log" | grep -iE '@ERROR_LINE_PATTERN@') || errors=$log
    report=$(echo "$component reports:"; printf '%s\n' "$errors" | tail -n @QUOTED_LINE_COUNT@ | cut -c -1000)
    printf '%s\n' "$report"
    [ -z "$2" ] || kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 20s -n kube-system \
        annotate --overwrite secret "bootstrap-token-$2" "@ANNOTATION@=$report" >/dev/null 2>&1
fi
exit "$1"
