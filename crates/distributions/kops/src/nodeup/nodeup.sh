#!/bin/bash
set -euo pipefail

# Variables

# Increase the socket buffer limits, because small buffers can stall the download.
for setting in net.core.{r,w}mem_max=16777216 net.ipv4.tcp_{r,w}mem='4096 87380 16777216'; do
    sysctl -w "$setting" || true
done
systemd-machine-id-setup || true

if [[ -n $PROXY ]]; then
    settings=({http,https}"_proxy=$PROXY" {no_proxy,NO_PROXY}"=$DIRECT")
    export "${settings[@]}"
    printf '%s\n' "${settings[@]}" >>/etc/environment
    echo "DefaultEnvironment=${settings[*]}" >>/etc/systemd/system.conf
    if [[ -d /etc/apt/apt.conf.d ]]; then
        echo "Acquire::http::Proxy \"$PROXY\";" >/etc/apt/apt.conf.d/30proxy
    elif [[ -f /etc/yum.conf ]]; then
        echo "proxy=$PROXY" >>/etc/yum.conf
    fi
    systemctl daemon-reexec
fi

case $(uname -m) in
    x86_64) file=${FILE_AMD64-} urls=${URLS_AMD64-} hash=${HASH_AMD64-} ;;
    aarch64) file=${FILE_ARM64-} urls=${URLS_ARM64-} hash=${HASH_ARM64-} ;;
    *) urls= ;;
esac
if [[ -z $urls ]]; then
    echo "This release of kOps has no nodeup for $(uname -m)." >&2
    exit 1
fi
read -ra mirrors <<<"$urls"

# On Container-Optimized OS, /opt is neither writable nor executable.
if [[ -d /var/lib/toolbox ]]; then home=/var/lib/toolbox/kops; else home=/opt/kops; fi
mkdir -p "$home/bin" "$home/conf"
printf '%s' "$KUBE_ENV" >"$home/conf/kube_env.yaml"
cd "$home/bin"

fetch() {
    curl --fail --silent --show-error --location --globoff --connect-timeout 20 --retry 6 --retry-delay 10 \
        --output "$1" "$2"
}

is_genuine() {
    [[ -f $file && $(sha256sum <"$file") == "$hash  -" ]]
}

download() {
    for url in "${mirrors[@]}"; do
        fetch "$file" "$url" || continue
        is_genuine && return
        echo "The file at $url does not have the SHA-256 $hash." >&2
        rm "$file"
    done
    return 1
}

until is_genuine || download; do
    echo "No mirror has given nodeup. Trying again in a minute." >&2
    sleep 60
done
if [[ $file == *.xz ]]; then
    xz --decompress --keep --force "$file"
fi
chmod +x nodeup
./nodeup --install-systemd-unit --conf="$home/conf/kube_env.yaml" --v=8
