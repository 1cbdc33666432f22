# An etcd member, as a systemd unit. Its addresses, and the flags that depend on its version, are derived.
flags:
  etcd:
    data-dir: /var/lib/etcd
    quota-backend-bytes: 4294967296
    listen-metrics-urls: http://127.0.0.1:2381
    cert-file: /etc/kubernetes/pki/etcd/server.crt
    key-file: /etc/etcd/server.key
    trusted-ca-file: /etc/kubernetes/pki/etcd/ca.crt
    client-cert-auth: true
    peer-cert-file: /etc/kubernetes/pki/etcd/peer.crt
    peer-key-file: /etc/etcd/peer.key
    peer-trusted-ca-file: /etc/kubernetes/pki/etcd/ca.crt
    peer-client-cert-auth: true

storage:
  directories:
    # The user `etcd` exists on both operating systems.
    - path: "{{etcd.data_dir}}"
      mode: 0700
      user: {name: etcd}
      group: {name: etcd}
  files:
    - path: /etc/etcd/members.env
      contents: {template: etcd/members.env}
    # Copies of the keys for the user `etcd`: CIS 1.1.19 requires that root owns all of /etc/kubernetes/pki.
    - path: /etc/etcd/server.key
      mode: 0600
      user: {name: etcd}
      contents: {inline: "{{pki.etcd_server_key}}"}
    - path: /etc/etcd/peer.key
      mode: 0600
      user: {name: etcd}
      contents: {inline: "{{pki.etcd_peer_key}}"}
    - path: /etc/firesteel/etcd/settings
      contents: {template: etcd/settings}
    - path: /etc/firesteel/etcd/common.sh
      contents: {template: etcd/common.sh}
    - path: /etc/firesteel/etcd/settle.sh
      contents: {template: etcd/resolve-membership.sh}
    - path: /etc/firesteel/etcd/listen.sh
      contents: {template: etcd/listen.sh}
    - path: /etc/firesteel/etcd/promote.sh
      contents: {template: etcd/promote.sh}
    - path: /etc/firesteel/etcd/probe.sh
      contents: {template: etcd/probe.sh}
    - path: "{{bin}}/etcd-admin"
      mode: 0755
      contents: {template: etcd/admin.sh}
    - path: /etc/kubernetes/pki/etcd/ca.crt
      contents: {inline: "{{pki.etcd_ca_crt}}"}
    - path: /etc/kubernetes/pki/etcd/server.crt
      contents: {inline: "{{pki.etcd_server_crt}}"}
    - path: /etc/kubernetes/pki/etcd/server.key
      mode: 0600
      contents: {inline: "{{pki.etcd_server_key}}"}
    - path: /etc/kubernetes/pki/etcd/peer.crt
      contents: {inline: "{{pki.etcd_peer_crt}}"}
    - path: /etc/kubernetes/pki/etcd/peer.key
      mode: 0600
      contents: {inline: "{{pki.etcd_peer_key}}"}
    - path: /etc/kubernetes/pki/etcd/healthcheck-client.crt
      contents: {inline: "{{pki.etcd_healthcheck_client_crt}}"}
    - path: /etc/kubernetes/pki/etcd/healthcheck-client.key
      mode: 0600
      contents: {inline: "{{pki.etcd_healthcheck_client_key}}"}

systemd:
  units:
    - name: etcd.service
      enabled: true
      template: etcd/etcd.service
    - name: firesteel-etcd-listen.service
      template: etcd/listen.service
    - name: firesteel-etcd-probe.service
      enabled: true
      template: etcd/probe.service
    - name: firesteel-etcd-backup.service
      template: etcd/backup.service
    - name: firesteel-etcd-backup.timer
      enabled: true
      template: etcd/backup.timer
