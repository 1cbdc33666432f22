# yaml-language-server: $schema=./site.schema.json
#
# `firesteel vm up` runs this site in a VM without changes. For real machines, set your own
# addresses and MACs, and run `firesteel build`. `firesteel schema --markdown` lists every key.

cluster:
  name: {{name}}
  kubernetes: {{kubernetes}}

# Settings for every machine. A machine's own settings take precedence.
defaults:
  os: flatcar # or fcos, for Fedora CoreOS
  arch: {{arch}}
  network:
    gateway: 192.0.2.1
    dns: [192.0.2.1]
  # The public keys that may log in as the user `core`.
{{#if ssh_key}}
  ssh_keys:
    - {{ssh_key}}
{{else}}
  # ssh_keys: [{file: ~/.ssh/id_ed25519.pub}]
{{/if}}

machines:
  - name: cp1
    roles: [controller, etcd, worker]
    mac: 52:54:00:00:00:11
    address: 192.0.2.11/24

  # - name: w1
  #   roles: [worker]
  #   mac: 52:54:00:00:00:21
  #   address: 192.0.2.21/24
