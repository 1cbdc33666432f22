# Applies to every controller and worker: containerd and the kubelet.
flags:
  kubelet:
    config: /var/lib/kubelet/config.yaml
    kubeconfig: /etc/kubernetes/kubelet.conf

kubelet_config:
  authentication:
    anonymous: {enabled: false}
    webhook: {enabled: true}
    x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
  authorization: {mode: Webhook}
  tlsCertFile: /etc/kubernetes/pki/kubelet.crt
  tlsPrivateKeyFile: /etc/kubernetes/pki/kubelet.key
  readOnlyPort: 0
  enableProfilingHandler: false
  cgroupDriver: systemd
  # Fedora CoreOS has swap on zram from release 45. Pods use no swap unless `memorySwap` allows it.
  failSwapOn: false
  containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
  staticPodPath: /etc/kubernetes/manifests
  # Pods cannot reach the stub resolver on loopback.
  resolvConf: /run/systemd/resolve/resolv.conf
  # The default directory is under /usr, which is read-only.
  volumePluginDir: /var/lib/kubelet/volumeplugins

storage:
  directories:
    - path: /etc/kubernetes/manifests
  files:
    - path: /etc/modules-load.d/kubernetes.conf
      contents:
        inline: |
          overlay
          br_netfilter
          nf_conntrack
    # CIS control 4.1.1. Ignition writes every unit with mode 0644.
    - path: /etc/tmpfiles.d/firesteel-kubelet.conf
      contents: {inline: "z /etc/systemd/system/kubelet.service 0600\n"}
    - path: /etc/sysctl.d/90-kubernetes.conf
      contents: {template: node/sysctl.conf}
    # The kubelet delays a shutdown while it stops the pods, and logind allows 5 s by default.
    - path: /etc/systemd/logind.conf.d/50-firesteel.conf
      contents:
        inline: |
          [Login]
          InhibitDelayMaxSec={{kubelet.inhibit_delay}}
    - path: /etc/containerd/config.toml
      mode: 0600
      contents: {template: node/containerd.toml}
    - path: /var/lib/kubelet/config.yaml
      mode: 0600
      contents: {inline: "{{kubelet.config}}"}
    - path: /etc/kubernetes/kubelet.conf
      mode: 0600
      contents: {template: node/kubelet.conf}
    - path: /etc/kubernetes/pki/ca.crt
      contents: {inline: "{{pki.ca_crt}}"}
    - path: /etc/kubernetes/pki/kubelet.crt
      contents: {inline: "{{pki.kubelet_crt}}"}
    - path: /etc/kubernetes/pki/kubelet-client.crt
      contents: {inline: "{{pki.kubelet_client_crt}}"}
    - path: /etc/kubernetes/pki/kubelet.key
      mode: 0600
      contents: {inline: "{{pki.kubelet_key}}"}

systemd:
  units:
    - name: containerd.service
      dropins:
        - name: 50-firesteel.conf
          contents: |
            [Service]
            Environment=CONTAINERD_CONFIG=/etc/containerd/config.toml
            EnvironmentFile=-/etc/firesteel/proxy.env
            # Flatcar sets this in its default containerd config, which CONTAINERD_CONFIG replaces.
            OOMScoreAdjust=-999
    - name: kubelet.service
      enabled: true
      template: node/kubelet.service
