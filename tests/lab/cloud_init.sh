#!/bin/sh
# Packs the files that Debian's cloud-init and curl add to the guest's root. Runs as root, in a mount namespace.
# Usage: cloud_init.sh ROOT_ARCHIVE OUTPUT_DIRECTORY
set -eu
root=$2/root
mkdir "$root"
tar -xf "$1" -C "$root" --numeric-owner --exclude='./dev/*'
mount --rbind /dev "$root/dev"
mount --rbind /proc "$root/proc"

chroot "$root" sh -eu <<'END'
export DEBIAN_FRONTEND=noninteractive LC_ALL=C
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
list() { find /etc /usr ! -type d | sort; }
list >/tmp/before
apt-get update </dev/null
apt-get install --yes --no-install-recommends cloud-init curl </dev/null

# The package's list of data sources has the clouds' metadata services.
rm -f /etc/cloud/cloud.cfg.d/90_dpkg.cfg
cat >/etc/cloud/cloud.cfg.d/99-lab.cfg <<'CONFIG'
datasource_list: [NoCloud]
network: {config: disabled}
preserve_hostname: true
users: []
disable_root: false
ssh_deletekeys: false
ssh_genkeytypes: [ed25519]
growpart: {mode: "off"}
resize_rootfs: false
locale: false
grub_dpkg: {enabled: false}
apt: {preserve_sources_list: true}
CONFIG
list | comm -13 /tmp/before - | grep -v '^/usr/share/i18n' | tar -cf /tmp/cloud-init.tar --files-from=-
END

cat "$root/tmp/cloud-init.tar" >"$2/cloud-init.tar"
umount --lazy "$root/dev" "$root/proc"
rm -rf --one-file-system "$root"
