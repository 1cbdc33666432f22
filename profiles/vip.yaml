# Applies to every controller with `cluster.vip`: keepalived, and a unit that reports the API server's readiness.
storage:
  files:
    - path: /etc/keepalived/keepalived.conf
      contents: {template: vip/keepalived.conf}
    - path: /etc/kubernetes/manifests/keepalived.yaml
      mode: 0600
      contents: {template: vip/keepalived.yaml}
    - path: /etc/firesteel/vip.sh
      contents: {template: vip/vip.sh}
systemd:
  units:
    - name: firesteel-vip.service
      enabled: true
      template: vip/vip.service
