#!/bin/bash
# usage: download.sh NAME
# Downloads and installs NAME: `etcd`, `cni`, a Kubernetes program or an add-on manifest. Does nothing if the installed
# files still match their checksums. firesteel-download@NAME.service sets the environment:
#   URL     the file to download, which may contain a user name and a password
#   SHA256  the expected digest of that file; the download is retried until it matches
#   INTO    the directory in which to install the file, or the programs of an archive
#   OS      `flatcar` or `fcos`, which decides whether SELinux labels are restored
set -euo pipefail
name=$1
# Archives have no single file name.
case $name in
etcd | cni) file_name= ;;
kube*) file_name=$name ;;
*) file_name=$name.yaml ;;
esac

# The stamp file has the download's digest, then the checksums of the installed files. Older stamps lack the checksums.
stamp_file=/var/lib/firesteel/downloads/$name
is_required=true
if [ "$(head -n 1 "$stamp_file" 2>/dev/null)" = "$SHA256" ]; then
  if [ -n "$file_name" ]; then
    checksums="$SHA256  $file_name"
  else
    checksums=$(tail -n +2 "$stamp_file")
  fi
  if [ -n "$checksums" ] && (cd "$INTO" && sha256sum --check --quiet <<<"$checksums"); then
    exit 0
  fi
  echo "$name: cannot verify the files in $INTO; downloading them again" >&2
  # Neither case proves corruption: a pod network may replace CNI plugins with its own builds.
  if [ -z "$checksums" ] || [ "$name" = cni ]; then
    is_required=false
  fi
fi

# On the same file system as $INTO, so that a running program is replaced atomically.
staging_dir=$INTO/.$name.download
rm -rf "$staging_dir"
mkdir -p "$staging_dir/files" "${stamp_file%/*}"

download_and_verify() {
  # The URL may contain a password, so it is passed on standard input: any user can read a command line.
  local escaped_url=${URL//\\/\\\\}
  escaped_url=${escaped_url//\"/\\\"}
  curl -fsSL --globoff --connect-timeout 20 --speed-limit 1000 --speed-time 60 -o "$staging_dir/download" \
    --config - <<<"url = \"$escaped_url\"" || return
  local actual_digest
  actual_digest=$(sha256sum <"$staging_dir/download" | cut -c-64)
  if [ "$actual_digest" != "$SHA256" ]; then
    echo "$name: SHA-256 mismatch: the download has $actual_digest, expected $SHA256" >&2
    return 1
  fi
}

until download_and_verify; do
  if ! "$is_required"; then
    rm -rf "$staging_dir"
    exit 0
  fi
  sleep $((SECONDS < 300 ? 5 : 60))
done

cd "$staging_dir/files"
case $name in
etcd) tar -xzf ../download --no-same-owner --strip-components=1 --wildcards '*/etcd' '*/etcdctl' '*/etcdutl' ;;
cni) tar -xzf ../download --no-same-owner ;;
kube*) install -m 0755 ../download "$file_name" ;;
*) install -m 0600 ../download "$file_name" ;;
esac
files=(*)
checksums=$(sha256sum -- "${files[@]}")
sync "${files[@]}"
mv -f "${files[@]}" "$INTO"
cd -P "$INTO"
rm -rf "$staging_dir"
# A moved file keeps its SELinux label, and the kubelet requires a specific label. Flatcar's Ignition sets no labels.
if [ "${OS:-}" = fcos ] && command -v restorecon >/dev/null; then
  restorecon "${files[@]}"
fi
sync .
printf '%s\n' "$SHA256" "$checksums" >"$stamp_file"
