cluster:
  name: external
  kubernetes: 1.34.3
  cni: flannel
  node_prefix: 25
  etcd:
    external: {endpoints: ["https://192.0.2.31:2379"], ca: etcd-ca.crt, cert: etcd-client.crt, key: etcd-client.key}
defaults:
  network: {gateway: 192.0.2.1, dns: [192.0.2.1]}
machines:
  - {name: cp1, roles: [controller], address: 192.0.2.11/24}
