# Applies to every node with `cni: routed`: a bridge for the node's pods, and a route to each other node's pod block.
storage:
  files:
    - path: /etc/cni/net.d/10-routed.conflist
      contents: {template: routed/routed.conflist}
    - path: /etc/firesteel/routed/masquerade.nft
      contents: {template: routed/masquerade.nft}
    - path: /etc/firesteel/routed/routes.sh
      contents: {template: routed/routes.sh}
    - path: /etc/firesteel/routed/apply.sh
      contents: {template: routed/apply.sh.hbs}
    - path: /etc/firesteel/routed/on-link-up.sh
      contents: {template: network/on-link-up.sh}
systemd:
  units:
    - name: firesteel-pod-routes.service
      enabled: true
      template: routed/pod-routes.service
