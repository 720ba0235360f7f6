# $volumes is a space-separated list of NAME:MOUNT_PATH. The API formats volumes; this script never does.
get_device() { echo "/dev/disk/by-id/scsi-0DO_Volume_${1%%:*}"; }

# Mounts each attached volume, unless it was unmounted manually. Fails if any volume is not mounted.
mount_volumes() {
	missing=
	for volume in $volumes; do
		device=$(get_device "$volume") dir=${volume#*:} size_file=/run/flotilla.${volume%%:*}
		if [ ! -b "$device" ]; then
			rm -f "$size_file"
		elif mountpoint -q "$dir" || { [ ! -e "$size_file" ] && mount "$dir" && log "mounted $dir"; }; then
			grow_fs
			continue
		fi
		missing="$missing $dir"
	done
	[ -z "$missing" ]
}

grow_fs() {
	{ echo 1 >"/sys/class/block/$(basename "$(readlink -f "$device")")/device/rescan"; } 2>/dev/null
	size=$(blockdev --getsize64 "$device")
	[ "$size" != "$(cat "$size_file" 2>/dev/null)" ] || return 0
	echo "$size" >"$size_file"
	case $(findmnt -no FSTYPE "$dir") in
	xfs) xfs_growfs "$dir" ;;
	*) resize2fs "$device" ;;
	esac >/dev/null 2>&1 || log "cannot grow the file system at $dir"
}

start_volumes() {
	# DigitalOcean's udev rule would mount a new volume at another path, and can keep an existing volume busy.
	automount=/etc/udev/rules.d/99-digitalocean-automount.rules
	[ ! -s $automount ] || { : >$automount; udevadm control --reload; }
	for volume in $volumes; do
		dir=${volume#*:}
		grep -qs " $dir " /etc/fstab ||
			echo "$(get_device "$volume") $dir auto defaults,nofail,noatime,discard 0 0" >>/etc/fstab
		# An immutable mount point prevents writes to the boot disk while the volume is not mounted.
		mountpoint -q "$dir" || { mkdir -p "$dir" && chattr +i "$dir"; } || fail "cannot make $dir immutable"
	done
	gate_scripts
	mount_volumes
}

await_volumes() {
	retries=$wait
	until mount_volumes; do
		[ "$retries" != "$wait" ] || log "waiting up to ${wait}s for the volume at$missing"
		[ "$retries" -gt 0 ] || { fail "no volume is attached for$missing"; return 1; }
		retries=$((retries - 1))
		sleep 1
	done
}
