# etcd on a dedicated disk, so that images and logs cannot slow its writes or fill its disk.
cluster:
  name: etcd-disk
  kubernetes: 1.36

defaults:
  network:
    gateway: 192.0.2.1
    dns: [192.0.2.1]

profiles:
  etcd-disk:
    match: {role: etcd}
    storage:
      # Ignition treats a partitioned disk as empty and formats it. With this entry, Ignition fails instead.
      disks:
        - device: /dev/disk/by-id/{{params.etcd_disk}}
          partitions: [{number: 1, should_exist: false}]
      filesystems:
        - device: /dev/disk/by-id/{{params.etcd_disk}}
          path: /var/lib/etcd
          format: xfs
          label: etcd
          mount_options: [noatime]
          with_mount_unit: true

machines:
  - name: cp1
    roles: [controller, etcd]
    mac: 52:54:00:00:00:11
    address: 192.0.2.11/24
    params: {etcd_disk: virtio-etcd}
  - name: w1
    roles: [worker]
    mac: 52:54:00:00:00:21
    address: 192.0.2.21/24
