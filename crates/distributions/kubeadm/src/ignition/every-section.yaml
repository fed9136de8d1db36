ignition:
  config:
    append:
      - source: https://example.com/extra.ign?a=1&b=2
        verification:
          hash:
            function: sha512
            sum: "00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000"
  timeouts: {http_response_headers: 20, http_total: 0}
  security: {tls: {certificate_authorities: [{source: "data:;base64,aGk="}]}}
storage:
  disks:
    - device: /dev/sdc
      wipe_table: true
      partitions:
        - {label: first, number: 1, start: 0, size: 1.5GiB, type_guid: raid_partition}
        - {label: second, number: 2, size: 1GB512MB, guid: 01234567-89ab-cdef-0123-456789abcdef}
  raid: [{name: data, level: 1, devices: [/dev/sdc1, /dev/sdc2], spares: 0, options: [--verbose]}]
  filesystems: [{name: data, mount: {device: /dev/md/data, format: xfs, wipe_filesystem: true, label: data}}]
  files:
    - {path: /etc/inline, mode: 0600, user: {id: 500}, group: {name: core}, contents: {inline: "100% a&b #é"}}
    - {path: /etc/binary, mode: 0644, contents: {inline: !!binary /wA=}}
    - {path: /etc/number, mode: 0644, append: true, contents: {inline: 1.10}}
    - {path: /empty, filesystem: data, mode: 0644, overwrite: false}
    - {path: /opt/remote, mode: 0755, contents: {remote: {url: "https://example.com/a.gz", compression: gzip}}}
  directories: [{path: /opt/bin, mode: 0750}]
  links: [{path: /etc/localtime, target: /usr/share/zoneinfo/UTC, hard: false, overwrite: true}]
systemd:
  units:
    - {name: locksmithd.service, mask: true}
    - name: kubeadm.service
      enabled: true
      dropins: [{name: 10-order.conf, contents: "[Unit]\nAfter=containerd.service\n"}]
networkd:
  units: [{name: 00-eth0.network, contents: "[Match]\nName=eth0\n"}]
passwd:
  users: [{name: core, uid: 500, groups: [docker], no_create_home: true, ssh_authorized_keys: [ssh-ed25519 AAAA core]}]
  groups: [{name: audit, gid: 600, system: true}]
docker: {flags: [--debug, --mtu=1400]}
update: {group: Beta}
locksmith: {reboot_strategy: off, window_start: "Thu 4:00", window_length: 1h}
