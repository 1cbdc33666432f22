# Each worker is named after the stage of its install record.
cluster:
  name: frozen
  kubernetes: 1.34.3
  vip: 192.0.2.10

defaults:
  os: flatcar
  install_disk: /dev/disk/by-id/test-disk
  network: {gateway: 192.0.2.1, dns: [192.0.2.1]}
  # The tests must also pass after the CAs have expired.
  waive: [certificate-validity, no-login]

machines:
  - {name: cp1, roles: [controller, etcd], mac: "52:54:00:00:00:11", address: 192.0.2.11/24}
  - {name: waiting, roles: [worker], mac: "52:54:00:00:00:21", address: 192.0.2.21/24}
  - {name: booting, roles: [worker], mac: "52:54:00:00:00:22", address: 192.0.2.22/24}
  - {name: installing, roles: [worker], mac: "52:54:00:00:00:23", address: 192.0.2.23/24}
  - {name: interrupted, roles: [worker], mac: "52:54:00:00:00:24", address: 192.0.2.24/24}
  - {name: installed, roles: [worker], mac: "52:54:00:00:00:25", address: 192.0.2.25/24, os: fcos}
  - {name: used-disk, roles: [worker], mac: "52:54:00:00:00:26", address: 192.0.2.26/24}
  - {name: aborted, roles: [worker], mac: "52:54:00:00:00:27", address: 192.0.2.27/24}
  - {name: failed, roles: [worker], mac: "52:54:00:00:00:28", address: 192.0.2.28/24}
  - {name: diskless, roles: [worker], mac: "52:54:00:00:00:29", address: 192.0.2.29/24, install_disk: none}
