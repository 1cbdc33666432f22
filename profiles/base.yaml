# Applies to every machine. Network files, SSH keys and the list of downloads are generated.
storage:
  files:
    - path: /etc/hostname
      contents: {inline: "{{machine.name}}\n"}
    - path: /etc/firesteel/download.sh
      contents: {template: base/download.sh}
systemd:
  units:
    - name: firesteel-download@.service
      template: base/download@.service
