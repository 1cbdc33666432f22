# systemd-oomd, which release 45 enables, kills whole units under memory pressure, which could include etcd or the kubelet.
systemd:
  units:
    - name: systemd-oomd.service
      mask: true
    - name: systemd-oomd.socket
      mask: true
