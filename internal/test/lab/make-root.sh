#!/bin/sh
# Builds the lab in the directory $1: the hosts' root file system and their package repository.
# Requires mmdebstrap and apt-utils.
set -eu
lab=$(realpath -m "$1")
stamp=$(cksum <"$0")
[ "$(cat "$lab/ready" 2>/dev/null)" != "$stamp" ] || exit 0
[ ! -e "$lab" ] || { echo "$lab exists, and is not what this script makes" >&2; exit 1; }
root=$lab/host
mkdir -p "$lab/repo/partial"

# The kernel and udev are for the virtual machine.
installed=cloud-init,systemd,systemd-sysv,dbus,openssh-server,curl,ca-certificates,iproute2,procps,nftables,sudo
installed=$installed,netplan.io,udev,e2fsprogs,xfsprogs,linux-image-cloud-$(dpkg --print-architecture)
offered="etcd-server etcd-client redis-server nats-server socat patroni python3-etcd postgresql mariadb-server
mariadb-backup nginx"
export lab offered
# shellcheck disable=SC2016 # the hook's own shell expands these
mmdebstrap --variant=minbase --include="$installed" --customize-hook='
	export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG
	apt-get install -y --download-only -o Dir::Cache::archives="$lab/repo" $offered
	cd "$lab/repo" && apt-get download nftables' trixie "$root" http://deb.debian.org/debian
# Recompress with zstd: hosts install these packages dozens of times, and xz would take half of that time.
# shellcheck disable=SC2016
(cd "$lab/repo" && find . -name '*.deb' -print0 | xargs -0 -n 1 -P "$(nproc)" sh -ec \
	'dpkg-deb --raw-extract "$0" "$0.d"; dpkg-deb --build -Zzstd -z1 "$0.d" "$0" >/dev/null; rm -r "$0.d"')
(cd "$lab/repo" && apt-ftparchive --no-md5 --no-sha1 --no-sha512 packages . >Packages)
echo 'deb [trusted=yes] http://192.0.2.2:8080/repo ./' >"$root/etc/apt/sources.list"
printf '%s\n' force-unsafe-io 'path-exclude=/usr/share/doc/*' 'path-exclude=/usr/share/locale/*' \
	>"$root/etc/dpkg/dpkg.cfg.d/lab"

cat >"$root/etc/cloud/cloud.cfg.d/99-lab.cfg" <<'END'
datasource_list: [ NoCloud ]
locale: false
disable_root: false
apt: { preserve_sources_list: true }
END
# The boot step must query the lab's metadata service, never the link-local address.
echo FLOTILLA_METADATA_URL=http://192.0.2.1:8080 >"$root/etc/default/flotilla"
# Probes log in far more often than in production, and the default key exchange is slow.
echo KexAlgorithms curve25519-sha256 >"$root/etc/ssh/sshd_config.d/lab.conf"
echo 127.0.0.1 localhost >"$root/etc/hosts"
: >"$root/etc/resolv.conf" # mmdebstrap copied the build machine's file
: >"$root/etc/machine-id"
rm "$root"/etc/ssh/ssh_host_*
# These units would modify the shared kernel, or require internet access.
chroot "$root" systemctl mask systemd-binfmt.service systemd-sysctl.service proc-sys-fs-binfmt_misc.automount \
	sys-kernel-debug.mount sys-kernel-tracing.mount dev-hugepages.mount timers.target systemd-modules-load.service
mke2fs -q -t ext4 -d "$root" "$lab/disk.img" 3G
echo "$stamp" >"$lab/ready"
