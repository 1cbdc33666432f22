# The updaters read the proxy from a file that only root can read, since the URL may contain a password.
systemd:
  units:
    - name: update-engine.service
      dropins: [{name: 50-firesteel-proxy.conf, template: network/proxy.conf}]
