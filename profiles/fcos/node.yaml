systemd:
  units:
    - name: containerd.service
      enabled: true
    # Docker would set the FORWARD chain to drop pods' packets.
    - name: docker.service
      mask: true
    - name: docker.socket
      mask: true
storage:
  files:
    # Otherwise udev changes the MAC addresses of flannel's links after flannel has published them.
    - path: /etc/systemd/network/50-flannel.link
      contents:
        inline: |
          [Match]
          OriginalName=flannel*

          [Link]
          MACAddressPolicy=none
