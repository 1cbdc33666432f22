# Docker would set the FORWARD chain to drop pods' packets. containerd is a separate system extension.
storage:
  links:
    - path: /etc/extensions/docker-flatcar.raw
      target: /dev/null
      overwrite: true
