# Applies to every machine of a site that lists etcd members.
storage:
  files:
    - path: /etc/firesteel/announce.sh
      contents: {template: etcd/announce.sh}
systemd:
  units:
    - name: firesteel-announce.service
      enabled: true
      template: etcd/announce.service
