clusterConfiguration:
  apiServer:
    certSANs: [internal.example.com]
    extraArgs: [{name: audit-log-maxage, value: "7"}]
    extraVolumes: [{name: audit, hostPath: /var/log/audit, mountPath: /var/log/audit, pathType: DirectoryOrCreate}]
  etcd: {local: {imageTag: 3.5.16-0, extraArgs: [{name: quota-backend-bytes, value: "8589934592"}]}}
  dns: {imageTag: v1.8.4}
initConfiguration:
  bootstrapTokens: [{token: abcdef.0123456789abcdef, ttlSeconds: 600}]
  nodeRegistration:
    name: "{{ ds.meta_data.local_hostname }}"
    taints: []
    kubeletExtraArgs: [{name: provider-id, value: 'cloud://{{ ds.meta_data["instance_id"] }}'}]
  skipPhases: [addon/kube-proxy]
  timeouts: {controlPlaneComponentHealthCheckSeconds: 600}
joinConfiguration:
  discovery:
    bootstrapToken: {token: abcdef.0123456789abcdef, apiServerEndpoint: "api.example.com:443", caCertHashes: ["sha256:00"]}
  patches: {directory: /etc/kubernetes/patches}
  timeouts: {tlsBootstrapSeconds: 90}
files:
  - {path: /etc/motd, permissions: "0644", append: true, defer: true, content: "  indented: yes\n\"quoted\" # not a comment"}
  - {path: /etc/blob, encoding: base64, content: aGk=}
bootCommands: ["echo early"]
preKubeadmCommands: ['hostname "{{ ds.meta_data.hostname }}"', "echo 'a: b' # c"]
postKubeadmCommands: ["true"]
users: [{name: ops, lockPassword: false, sudo: "ALL=(ALL) NOPASSWD:ALL", sshAuthorizedKeys: ["ssh-ed25519 AAAA ops"]}]
ntp: {enabled: true, servers: [time.example.com]}
diskSetup:
  partitions: [{device: /dev/sdb, tableType: gpt, diskLayout: [{percentage: 80}, {percentage: 20, partitionType: NTFS}]}]
  filesystems: [{device: /dev/sdb1, filesystem: ext4, label: etcd, extraOpts: [-F]}]
mounts: [[LABEL=etcd, /var/lib/etcd]]
verbosity: 4
