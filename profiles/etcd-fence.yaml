# Applies to a site's only etcd member, unless the member listens only on loopback.
storage:
  files:
    - path: /etc/firesteel/etcd/fence.sh
      contents: {template: etcd/fence.sh}
systemd:
  units:
    - name: firesteel-etcd-fence.service
      enabled: true
      template: etcd/fence.service
