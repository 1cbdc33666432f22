# Applies to every controller, except with `kube_proxy: none`.
storage:
  files:
    - path: /etc/kubernetes/addons/10-kube-proxy.yaml
      contents: {template: addons/kube-proxy.yaml}
