#!/bin/sh
# Runs the operation $1 on a lab host. $HOST_ID names its interface and its network namespace, and
# $HOST_DIRECTORY contains its disk. $ANCHOR_IP may be empty.
set -eu
run_in_netns() { nsenter --net="/run/netns/$HOST_ID" "$@"; }

case $1 in
create-interface) # Runs at every boot, so that no kernel network state persists across a reboot.
	if [ -n "$IS_VIRTUAL" ]; then
		ip tuntap add "$HOST_ID" mode tap
	else
		ip netns add "$HOST_ID"
		ip link add "$HOST_ID" type veth peer name eth0 netns "$HOST_ID"
	fi
	ip address add 198.51.100.1/32 dev "$HOST_ID"
	ip address add 10.17.0.1/32 dev "$HOST_ID"
	ip link set "$HOST_ID" up
	sysctl -qw "net.ipv4.neigh.$HOST_ID.proxy_delay=0"
	for address in "$PUBLIC_IP" "$PRIVATE_IP" $ANCHOR_IP; do ip route add "$address" dev "$HOST_ID"; done
	[ -n "$IS_VIRTUAL" ] || sh "$0" reset-network
	;;
reset-network) # Restores the state that follows a boot or a restart of the network service.
	run_in_netns ip rule flush
	run_in_netns ip rule add pref 32766 lookup main
	run_in_netns ip address flush dev eth0
	run_in_netns ip route flush table all type unicast
	run_in_netns ip route flush table all type throw
	run_in_netns ip link set lo up
	run_in_netns ip link set eth0 up
	run_in_netns ip address add "$PUBLIC_IP/24" dev eth0
	run_in_netns ip address add "$PRIVATE_IP/16" dev eth0
	[ -z "$ANCHOR_IP" ] || run_in_netns ip address add "$ANCHOR_IP/16" dev eth0
	run_in_netns ip route add default via 198.51.100.1
	;;
boot-vm)
	if [ ! -e "$HOST_DIRECTORY/disk.img" ]; then
		cp --sparse=always "$FLOTILLA_LAB_ROOT/disk.img" "$HOST_DIRECTORY/disk.img"
		(cd "$HOST_DIRECTORY/disk" &&
			find . -mindepth 1 \( -type d -printf 'mkdir /%P\n' -o -printf "write $PWD/%P /%P\n" \)) |
			debugfs -w -f - "$HOST_DIRECTORY/disk.img" >/dev/null 2>&1
	fi
	# Under load, the guest kernel panics intermittently if a second emulated core runs code that is being
	# patched, or if timer interrupts are delayed at boot. The guest therefore has one core and no_timer_check.
	exec qemu-system-x86_64 -accel tcg -cpu max -m 1024 -display none \
		-serial "file:$HOST_DIRECTORY/console" \
		-monitor "unix:$HOST_DIRECTORY/monitor,server,nowait" -kernel "$FLOTILLA_LAB_ROOT/host/vmlinuz" \
		-initrd "$FLOTILLA_LAB_ROOT/host/initrd.img" \
		-append 'root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off no_timer_check' \
		-drive "file=$HOST_DIRECTORY/disk.img,format=raw,if=virtio,cache=unsafe" -device virtio-rng-pci \
		-device virtio-scsi-pci,id=scsi -nic "tap,ifname=$HOST_ID,script=no,downscript=no,model=virtio-net-pci"
	;;
boot-container)
	mkdir "$CGROUP_PATH"
	echo $$ >"$CGROUP_PATH/cgroup.procs"
	exec nsenter --net="/run/netns/$HOST_ID" unshare --mount --uts --pid --ipc --cgroup --fork --kill-child \
		sh "$0" init-container
	;;
init-container)
	mkdir -p "$HOST_DIRECTORY/work" "$HOST_DIRECTORY/root"
	mount -t overlay overlay \
		-o "lowerdir=$FLOTILLA_LAB_ROOT/host,upperdir=$HOST_DIRECTORY/disk,workdir=$HOST_DIRECTORY/work" \
		"$HOST_DIRECTORY/root"
	cd "$HOST_DIRECTORY/root"
	# The kernel is shared, so /proc/sys and /sys are read-only.
	mount -t proc proc proc
	mount --bind -o ro proc/sys proc/sys
	mount -t sysfs -o ro sysfs sys
	mount -t cgroup2 cgroup2 sys/fs/cgroup
	mount -t tmpfs -o mode=755 tmpfs run
	mount -t tmpfs -o mode=755 tmpfs dev
	for device in null zero full random urandom tty; do
		touch "dev/$device"
		mount --bind "/dev/$device" "dev/$device"
	done
	mkdir -p "$HOST_DIRECTORY/by-id" dev/disk/by-id
	mount --bind "$HOST_DIRECTORY/by-id" dev/disk/by-id
	ln -s pts/ptmx dev/ptmx # required by units with PrivateDevices
	pivot_root . mnt
	umount -l /mnt
	case $HOST_NAME in *nftless*) [ -e /var/lib/cloud/instance ] || dpkg --purge nftables >/dev/null ;; esac
	case $HOST_NAME in *offline*) : >/etc/apt/sources.list ;; esac
	exec env -i container=lab setpriv --bounding-set=-sys_time,-sys_module,-sys_rawio,-mknod /lib/systemd/systemd
	;;
delete-interface)
	ip link delete "$HOST_ID"
	[ -n "$IS_VIRTUAL" ] || ip netns delete "$HOST_ID"
	;;
esac
