#!/usr/bin/sh
# kubeadm selects etcd's flags by the image tag, and its default tag may be that of etcd 3.6. This
# script renames the two flags that etcd 3.5 knows only as experimental.
for argument do
    shift
    case $argument in
    --feature-gates=InitialCorruptCheck=true) argument=--experimental-initial-corrupt-check=true ;;
    --watch-progress-notify-interval=*) argument=--experimental-${argument#--} ;;
    esac
    set -- "$@" "$argument"
done
exec /usr/local/libexec/etcd "$@"
