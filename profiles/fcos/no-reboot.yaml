# Zincati cannot stage an update without rebooting into it, so updates are disabled.
storage:
  files:
    - path: /etc/zincati/config.d/90-disable-auto-updates.toml
      contents:
        inline: |
          [updates]
          enabled = false
