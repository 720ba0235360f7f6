# Prints the managed files for a diff, as lines of =KIND VALUE, in which content is base64. It writes nothing.
root=${FLOTILLA_ROOT-}
current=$root/var/lib/flotilla/current

print_data() { echo "=$1 $(head -c 1000000 "$2" | base64 | tr -d '\n')"; }

inspect_path() {
	printf '=path %s\n' "$1"
	[ ! -f "$root$1" ] || { stat -Lc '=stat %a %U %G %u %g' "$root$1"; print_data content "$root$1"; }
	# After an interrupted update, the file may have a secret that the committed ranges do not locate.
	! grep -qsxF -e "$1" "$current/journal" || return 0
	[ ! -f "$current/ranges$1" ] || { print_data copy "$current/copy$1"; print_data ranges "$current/ranges$1"; }
}

inspect_committed() {
	[ ! -e "$current/paths" ] || while IFS= read -r path; do inspect_path "$path"; done <"$current/paths"
	inspect_path /var/lib/flotilla/on_change
	echo "=path hosts"
	sed -n 's/ #flotilla$//p' "$root/etc/hosts" 2>/dev/null | print_data copy -
}
