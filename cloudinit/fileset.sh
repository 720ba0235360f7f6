# Maintains a node's managed files, at first boot and in updates. Only full-line comments are stripped.
#
# An update is a transaction. begin_update and the put_ functions stage it, apply_update performs it, and commit_update
# or restore_update ends it. If it is interrupted at any point, the next transaction continues it. Under $state:
#   current/paths, copy/, ranges/  the committed paths, their content, and which bytes of that are secret
#   current/journal, undo/         the paths that have changed since that commit, and their previous files
#   current/hook_started           exists if on_change has run since that commit
#   next/                          becomes current at the commit
set -e
umask 077
root=${FLOTILLA_ROOT-}
state=$root/var/lib/flotilla current=$root/var/lib/flotilla/current next=$root/var/lib/flotilla/next
lock=$root/run/flotilla.lock
# A name among the paths for on_change, which is stored and compared like a file.
hook=/var/lib/flotilla/on_change

abort_update() { echo "flotilla: $*" >&2; exit 1; }
has_line() { grep -qsxF -e "$1" "$2"; }
add_line() { has_line "$1" "$2" || printf '%s\n' "$1" >>"$2"; }
# The temporary file is in the target's directory, so that the rename is atomic.
select_path() { target=$root$1 temp=$root${1%/*}/.${1##*/}.flotilla; }
describe_file() { stat -c %f:%u:%g "$1" && sha256sum <"$1"; } 2>/dev/null
for_each_path() { [ ! -e "$1" ] || while IFS= read -r path; do select_path "$path"; "$2"; done <"$1"; }
remove_temp() { rm -f "$temp"; }

finish_commit() {
	[ -d "$current" ] || mv "$next" "$current"
	rm -rf "$state/old"
}

# Scripts from lost connections may still be running. Of those that wait for the lock, only the latest continues, and
# after 30 s it terminates the holder's on_change.
acquire_lock() {
	mkdir -p "$state" "${lock%/*}"
	echo $$ >"$lock.latest"
	wait_count=0
	until ln -s $$ "$lock" 2>/dev/null; do
		has_line $$ "$lock.latest" || abort_update "a later update has started"
		if kill -0 "$(readlink "$lock")" 2>/dev/null; then sleep 1; else rm -f "$lock"; fi
		wait_count=$((wait_count + 1))
		[ $wait_count != 30 ] || kill "$(cat "$lock.hook")" 2>/dev/null || :
	done
	trap 'for_each_path "$next/staged" remove_temp; rm -f "$lock"' EXIT
	has_line $$ "$lock.latest" || abort_update "a later update has started"
	[ ! -d "$state/old" ] || finish_commit
	mkdir -p "$current"
}

begin_update() {
	acquire_lock
	for_each_path "$next/staged" remove_temp
	rm -rf "$next"
	mkdir "$next"
}

start_temp() {
	select_path "$1"
	[ ! -d "$target" ] || abort_update "$1 is a directory"
	(umask 022; mkdir -p "${target%/*}/")
	printf '%s\n' "$1" >>"$next/staged"
	remove_temp
}

# Takes a path, the ranges of its secrets, and its content with backslash escapes.
save_copy() {
	mkdir -p "$next/copy${1%/*}" "$next/ranges${1%/*}"
	printf %s "$2" >"$next/ranges$1"
	printf %b "$3" >"$next/copy$1"
}

put_hook() { save_copy $hook "$@"; }

# Takes the arguments of save_copy, a mode and an optional owner.
put_file() {
	save_copy "$@"
	printf '%s\n' "$1" >>"$next/paths"
	start_temp "$1"
	(set -C; cat "$next/copy$1" >"$temp")
	[ -z "$5" ] || chown -h "$5" "$temp" || abort_update "cannot give $1 the owner $5"
	chmod "$4" "$temp"
}

# Takes a pattern for the node's name, and the entries. With manage_etc_hosts, cloud-init renders /etc/hosts from a
# template at each boot. While there are entries, a line that maps the node's name to loopback is disabled.
put_hosts() {
	for file in "$root/etc/hosts" "$root"/etc/cloud/templates/hosts.*.tmpl; do
		[ -f "$file" ] || continue
		[ -n "$2" ] || grep -q '#flotilla' "$file" || continue
		start_temp "${file#"$root"}"
		cp -p "$file" "$temp"
		grep -v ' #flotilla$' "$file" | sed -E "s/^#flotilla //
${2:+/localhost/b
/^(127\.|::1).*[[:space:]]($1|\{\{ ?hostname ?\}\})([[:space:]]|\$)/s/^/#flotilla /}" >"$temp"
		printf %s "$2" | sed 's/$/ #flotilla/' >>"$temp"
	done
}

save_undo() {
	! has_line "$path" "$current/journal" || return 0
	mkdir -p "$current/undo${path%/*}"
	rm -f "$current/undo$path"
	if [ -e "$target" ] || [ -L "$target" ]; then cp -pP "$target" "$current/undo$path"; fi
	add_line "$path" "$current/journal"
}

replace_target() {
	if [ -z "$first_boot" ] && [ "$(describe_file "$temp")" = "$(describe_file "$target")" ]; then
		remove_temp
		return
	fi
	save_undo
	sync "$temp"
	mv -f "$temp" "$target"
}

restore_target() {
	if [ -e "$current/undo$path" ] || [ -L "$current/undo$path" ]; then
		remove_temp
		cp -pP "$current/undo$path" "$temp"
		mv -f "$temp" "$target"
	else
		rm -f "$target"
	fi
}

remove_unlisted() { has_line "$path" "$next/staged" || { save_undo; rm -f "$target"; }; }

# An interrupted transaction may have written a file that this one does not have.
restore_unlisted() {
	case $path in /etc/hosts | /etc/cloud/templates/hosts.*) return ;; esac
	has_line "$path" "$next/staged" || has_line "$path" "$current/paths" || restore_target
}

write_files() {
	for_each_path "$current/journal" restore_unlisted
	for_each_path "$next/staged" replace_target
	for_each_path "$current/paths" remove_unlisted
}

# Runs the script $1, if that is not empty. The output goes to a file, so that neither a lost connection nor a background
# process affects the other side. timeout sets no limit here, and forwards a signal to the whole process group.
run_hook() {
	[ -s "$1" ] || return 0
	chmod 700 "$1"
	case $(head -c 2 "$1") in '#!') ;; *) set -- sh -e "$1" ;; esac
	changed=$(grep -sv '^/etc/cloud/templates/hosts\.' "$current/journal") || :
	: >"$current/hook_started"
	(umask 022; cd /; FLOTILLA_CHANGED=$changed exec timeout -k 5 0 "$@") </dev/null >"$state/on_change.log" 2>&1 &
	echo $! >"$lock.hook"
	status=0
	wait $! || status=$?
	rm -f "$lock.hook"
	tail -n 100 "$state/on_change.log"
	[ $status = 0 ] || abort_update "on_change exited with status $status"
}

has_changes() { [ -s "$current/journal" ] || [ -e "$current/hook_started" ]; }

apply_update() {
	write_files
	if [ -n "$first_boot" ] || has_changes || [ "$(cat "$next/copy$hook")" != "$(cat "$current/copy$hook" 2>/dev/null)" ]
	then run_hook "$next/copy$hook"; fi
}

commit_update() {
	[ -d "$next" ] || abort_update "there is no update to commit"
	mv "$current" "$state/old"
	finish_commit
}

# The committed on_change belongs to the restored files.
restore_update() {
	for_each_path "$current/journal" restore_target
	echo "flotilla: restored"
	script=$current/copy$hook
	[ -s "$script" ] || script=$next/copy$hook
	if has_changes; then run_hook "$script"; fi
	rm -rf "$current/journal" "$current/hook_started" "$current/undo" "$next"
}
