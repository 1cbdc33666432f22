# Updates are still staged, and take effect at the next manual reboot.
systemd:
  units:
    - name: locksmithd.service
      mask: true
