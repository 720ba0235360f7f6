# The metadata service returns user_data to any client, so restrict access to root and DigitalOcean's agent.
# Both routing rules and nft rules enforce this: a network restart deletes the former, and an nft flush the latter.
set_guard() {
	port=${service#*:}
	[ "$port" != "$service" ] || port=80
	agent=$(id -u do-agent 2>/dev/null) || agent=0
	add_rule pref 32690 iif lo to "$host" uidrange 0-0 lookup main
	[ "$agent" = 0 ] || add_rule pref 32691 iif lo to "$host" uidrange "$agent-$agent" lookup main
	add_rule pref 32692 to "$host" ipproto tcp dport "$port" prohibit
	[ "$agent" != "$allowed" ] || ! nft list chain ip flotilla_guard forwarded 2>&1 | grep -q reject || return 0
	nft -f - <<EOF && allowed=$agent
table ip flotilla_guard
delete table ip flotilla_guard
table ip flotilla_guard {
	chain local {
		type filter hook output priority -10
		ip daddr $host tcp dport $port meta skuid != 0 meta skuid != $agent reject
	}
	chain forwarded {
		type filter hook forward priority -10
		ip daddr $host tcp dport $port reject
	}
}
EOF
}

# At later boots a systemd unit sets the guard before any service starts, even if cloud-init does not run.
start_guard() {
	printf '%s\n' '[Unit]' DefaultDependencies=no 'After=local-fs.target nftables.service' \
		'Before=sysinit.target network-pre.target' '[Service]' Type=oneshot "ExecStart=$0 guard" \
		>/etc/systemd/system/flotilla-guard.service
	mkdir -p /etc/systemd/system/sysinit.target.wants
	ln -sf ../flotilla-guard.service /etc/systemd/system/sysinit.target.wants/
	set_guard 2>/dev/null || { install_nft; set_guard; } || fail "user_data cannot be guarded: nft missing or failed"
}
