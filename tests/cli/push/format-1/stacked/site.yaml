cluster:
  name: stacked
  kubernetes: 1.34.3
  etcd: {version: 3.6.14}
  domain: stacked.example
  pod_cidr: [10.244.0.0/16, "fd00:10:244::/56"]
  service_cidr: [10.96.0.0/16, "fd00:10:96::/112"]
defaults:
  network: {gateway: [192.0.2.1, "2001:db8::1"], dns: [192.0.2.1]}
machines:
  - name: cp1
    roles: [controller, etcd]
    mac: 52:54:00:00:00:11
    address: [192.0.2.11/24, "2001:db8::11/64"]
    flags:
      etcd: {data-dir: /var/etcd/data, wal-dir: /var/etcd/wal}
      apiserver: {etcd-prefix: /stacked}
  - name: w1
    roles: [worker]
    os: fcos
    arch: arm64
    mac: 52:54:00:00:00:21
    address: [192.0.2.21/24, "2001:db8::21/64"]
    labels: {example.org/rack: r1}
    taints: ["dedicated=storage:NoSchedule"]
    network:
      interface: bond0
      interfaces:
        lan0: {mac: "52:54:00:00:00:21"}
        lan1: {mac: "52:54:00:00:00:22"}
        lan2: {mac: "52:54:00:00:00:23"}
        bond0: {bond: {members: [lan0, lan1], mode: 802.3ad}}
        san: {vlan: {id: 100, link: bond0}, address: 203.0.113.21/24}
  - name: w2
    roles: [worker]
    mac: 52:54:00:00:00:31
    address: [192.0.2.22/24, "2001:db8::22/64"]
    snippets: [timeouts.ign]
    kernel_arguments: {should_exist: [quiet, "token={{secrets.token}}"]}
    passwd:
      users: [{name: operator1, groups: [operators]}]
      groups: [{name: operators}]
    storage:
      disks: [{device: /dev/vdb, wipe_table: true}]
      raid: [{name: pair, level: raid1, devices: [/dev/vdc, /dev/vdd]}]
      luks: [{name: vault, device: /dev/md/pair, key_file: {inline: "{{secrets.token}}"}}]
      filesystems: [{device: /dev/mapper/vault, format: ext4}]
      links: [{path: /etc/token.link, target: /etc/token, hard: true}]
      files:
        - {path: /etc/token, contents: {inline: "public\n{{secrets.token}}\n"}}
        - {path: /etc/appended-secret, append: [{inline: "{{secrets.token}}\n"}]}
        - {path: /etc/appended-private, mode: 0600, append: [{inline: "private\n"}]}
        - {path: /etc/appended-public, mode: 0644, append: [{inline: "public\n"}]}
