# The control plane as static pods, and the units that apply add-ons and role labels. Addresses and ranges are derived.
flags:
  apiserver:
    storage-backend: etcd3
    etcd-cafile: /etc/kubernetes/pki/etcd/ca.crt
    etcd-certfile: /etc/kubernetes/pki/apiserver-etcd-client.crt
    etcd-keyfile: /etc/kubernetes/pki/apiserver-etcd-client.key
    encryption-provider-config: /etc/kubernetes/apiserver/encryption.yaml
    tls-cert-file: /etc/kubernetes/pki/apiserver.crt
    tls-private-key-file: /etc/kubernetes/pki/apiserver.key
    client-ca-file: /etc/kubernetes/pki/ca.crt
    authentication-config: /etc/kubernetes/apiserver/authentication.yaml
    authorization-mode: Node,RBAC
    enable-admission-plugins: NodeRestriction
    allow-privileged: true
    service-account-key-file: /etc/kubernetes/pki/sa.pub
    service-account-signing-key-file: /etc/kubernetes/pki/sa.key
    # Otherwise a pod's token is valid for a year, although it is rotated every hour.
    service-account-extend-token-expiration: false
    kubelet-certificate-authority: /etc/kubernetes/pki/ca.crt
    kubelet-client-certificate: /etc/kubernetes/pki/apiserver-kubelet-client.crt
    kubelet-client-key: /etc/kubernetes/pki/apiserver-kubelet-client.key
    # Node names then need no DNS records.
    kubelet-preferred-address-types: InternalIP
    proxy-client-cert-file: /etc/kubernetes/pki/front-proxy-client.crt
    proxy-client-key-file: /etc/kubernetes/pki/front-proxy-client.key
    requestheader-client-ca-file: /etc/kubernetes/pki/front-proxy-ca.crt
    requestheader-allowed-names: front-proxy-client
    requestheader-username-headers: X-Remote-User
    requestheader-group-headers: X-Remote-Group
    requestheader-extra-headers-prefix: X-Remote-Extra-
    audit-policy-file: /etc/kubernetes/apiserver/audit-policy.yaml
    audit-log-path: /var/log/kubernetes/audit.log
    audit-log-maxage: 30
    audit-log-maxbackup: 10
    audit-log-maxsize: 100
    # Otherwise open watches delay a restart until the kubelet kills the server.
    shutdown-watch-termination-grace-period: 3s
    profiling: false
  controller_manager:
    bind-address: 127.0.0.1
    kubeconfig: /etc/kubernetes/controller-manager.conf
    authentication-kubeconfig: /etc/kubernetes/controller-manager.conf
    authorization-kubeconfig: /etc/kubernetes/controller-manager.conf
    client-ca-file: /etc/kubernetes/pki/ca.crt
    requestheader-client-ca-file: /etc/kubernetes/pki/front-proxy-ca.crt
    root-ca-file: /etc/kubernetes/pki/ca.crt
    cluster-signing-cert-file: /etc/kubernetes/pki/ca.crt
    cluster-signing-key-file: /etc/kubernetes/pki/ca.key
    service-account-private-key-file: /etc/kubernetes/pki/sa.key
    use-service-account-credentials: true
    flex-volume-plugin-dir: /var/lib/kubelet/volumeplugins
    profiling: false
  scheduler:
    bind-address: 127.0.0.1
    kubeconfig: /etc/kubernetes/scheduler.conf
    authentication-kubeconfig: /etc/kubernetes/scheduler.conf
    authorization-kubeconfig: /etc/kubernetes/scheduler.conf
    profiling: false

# Probes send no credentials, so anonymous access is allowed for these paths only.
authentication_config:
  anonymous:
    enabled: true
    conditions: [{path: /livez}, {path: /readyz}, {path: /healthz}]

storage:
  directories:
    - path: /var/log/kubernetes
      mode: 0700
  files:
    - path: /etc/kubernetes/manifests/kube-apiserver.yaml
      mode: 0600
      contents: {inline: "{{apiserver.manifest}}"}
    - path: /etc/kubernetes/manifests/kube-controller-manager.yaml
      mode: 0600
      contents: {inline: "{{controller_manager.manifest}}"}
    - path: /etc/kubernetes/manifests/kube-scheduler.yaml
      mode: 0600
      contents: {inline: "{{scheduler.manifest}}"}
    - path: /etc/kubernetes/apiserver/authentication.yaml
      mode: 0600
      contents: {inline: "{{apiserver.authentication}}"}
    - path: /etc/kubernetes/apiserver/encryption.yaml
      mode: 0600
      contents: {template: controller/encryption.yaml}
    - path: /etc/kubernetes/apiserver/audit-policy.yaml
      contents: {template: controller/audit-policy.yaml}
    - path: /etc/kubernetes/admin.conf
      mode: 0600
      contents: {inline: "{{pki.admin_conf}}"}
    - path: /etc/kubernetes/controller-manager.conf
      mode: 0600
      contents: {inline: "{{pki.controller_manager_conf}}"}
    - path: /etc/kubernetes/scheduler.conf
      mode: 0600
      contents: {inline: "{{pki.scheduler_conf}}"}
    - path: /etc/kubernetes/pki/ca.key
      mode: 0600
      contents: {inline: "{{pki.ca_key}}"}
    - path: /etc/kubernetes/pki/apiserver.crt
      contents: {inline: "{{pki.apiserver_crt}}"}
    - path: /etc/kubernetes/pki/apiserver.key
      mode: 0600
      contents: {inline: "{{pki.apiserver_key}}"}
    - path: /etc/kubernetes/pki/apiserver-kubelet-client.crt
      contents: {inline: "{{pki.apiserver_kubelet_client_crt}}"}
    - path: /etc/kubernetes/pki/apiserver-kubelet-client.key
      mode: 0600
      contents: {inline: "{{pki.apiserver_kubelet_client_key}}"}
    - path: /etc/kubernetes/pki/apiserver-etcd-client.crt
      contents: {inline: "{{pki.apiserver_etcd_client_crt}}"}
    - path: /etc/kubernetes/pki/apiserver-etcd-client.key
      mode: 0600
      contents: {inline: "{{pki.apiserver_etcd_client_key}}"}
    - path: /etc/kubernetes/pki/etcd/ca.crt
      contents: {inline: "{{pki.etcd_ca_crt}}"}
    - path: /etc/kubernetes/pki/front-proxy-ca.crt
      contents: {inline: "{{pki.front_proxy_ca_crt}}"}
    - path: /etc/kubernetes/pki/front-proxy-client.crt
      contents: {inline: "{{pki.front_proxy_client_crt}}"}
    - path: /etc/kubernetes/pki/front-proxy-client.key
      mode: 0600
      contents: {inline: "{{pki.front_proxy_client_key}}"}
    - path: /etc/kubernetes/pki/sa.pub
      contents: {inline: "{{pki.sa_pub}}"}
    - path: /etc/kubernetes/pki/sa.key
      mode: 0600
      contents: {inline: "{{pki.sa_key}}"}
    - path: /etc/kubernetes/addons/00-rbac.yaml
      contents: {template: addons/rbac.yaml}
    - path: /etc/kubernetes/addons/20-coredns.yaml
      contents: {template: addons/coredns.yaml}
    - path: /etc/firesteel/addons.sh
      contents: {template: controller/addons.sh}
    - path: /etc/firesteel/label-roles.sh
      contents: {template: controller/label-roles.sh}

systemd:
  units:
    - name: firesteel-addons.service
      enabled: true
      template: controller/addons.service
    - name: firesteel-roles.service
      enabled: true
      template: controller/roles.service
