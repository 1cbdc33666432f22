#!/bin/bash
set -euo pipefail

# If this file exists, as after flatcar-reset, Ignition runs at the next boot and needs the config.
[ ! -e /boot/flatcar/first_boot ] || exit 0

# Releases before 3603 mount the partition at the second path.
for directory in /oem /usr/share/oem; do
  config_file=$directory/config.ign
  [ -f "$config_file" ] || continue
  shred --iterations=1 "$config_file"
  rm "$config_file"
  # On btrfs, shred overwrites in place only if install.sh wrote the file. Otherwise the blocks can only be discarded.
  if [ "$(findmnt --noheadings --output FSTYPE --mountpoint "$directory")" = btrfs ]; then
    sync --file-system "$directory"
    fstrim "$directory" || true
  fi
done
