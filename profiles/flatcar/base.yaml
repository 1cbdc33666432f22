# flatcar-install copies the config, keys included, to the OEM partition, and Flatcar never removes it.
storage:
  files:
    - path: /etc/firesteel/erase-oem-config.sh
      contents: {template: installer/erase-oem-config.sh}
systemd:
  units:
    - name: firesteel-erase-oem-config.service
      enabled: true
      template: installer/erase-oem-config.service
