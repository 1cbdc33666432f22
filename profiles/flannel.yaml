# Applies to every controller with `cni: flannel`.
storage:
  files:
    - path: /etc/kubernetes/addons/30-flannel.yaml
      contents: {template: flannel/flannel.yaml}
