# flotilla's boot step. To read its log, run: journalctl -t flotilla
# Names are short because the script counts toward the user_data size limit. Only full-line comments are stripped.
FLOTILLA_METADATA_URL=http://169.254.169.254
[ ! -r /etc/default/flotilla ] || . /etc/default/flotilla
table=7610
service=${FLOTILLA_METADATA_URL#*//}
host=${service%%:*}

log() { echo "flotilla: $*"; logger -t flotilla -- "$*" 2>/dev/null; }

# Makes cloud-final, which installs packages and runs the user's scripts, depend on the gate subcommand.
gate_scripts() {
	mkdir -p /run/systemd/system/cloud-final.service.d
	printf '[Service]\nExecStartPre=%s gate\n' "$0" >/run/systemd/system/cloud-final.service.d/flotilla.conf
	systemctl daemon-reload
}
fail() { log "$*"; echo "$*" >>/run/flotilla.failed; gate_scripts; }

# No-op defaults. guard.sh and volumes.sh override them on nodes that need those features.
start_guard() { :; }
set_guard() { :; }
start_volumes() { :; }
mount_volumes() { :; }
await_volumes() { :; }

# Prints the metadata value at path $1, or nothing on a 404. Fails on any other status or on no response.
get_meta() {
	body=$(curl -sm 2 --noproxy '*' -w ' %{http_code}' "$FLOTILLA_METADATA_URL/metadata/v1/$1")
	case $body in
	*200) echo "${body% *}" | tr -cd 'a-z0-9.' ;;
	*404) ;;
	*) return 1 ;;
	esac
}
has_anchor() { [ -n "$anchor" ] && [ -n "$gateway" ]; }

# Writes the node's addresses to /etc/flotilla/env. If a metadata request fails, it keeps any existing file and fails.
save_env() {
	public=$(get_meta interfaces/public/0/ipv4/address) &&
		private=$(get_meta interfaces/private/0/ipv4/address) &&
		anchor=$(get_meta interfaces/public/0/anchor_ipv4/address) &&
		gateway=$(get_meta interfaces/public/0/anchor_ipv4/gateway) && loaded=true || loaded=false
	if ! $loaded && [ -e /etc/flotilla/env ]; then
		anchor=$(sed -n 's/^FLOTILLA_ANCHOR_IP=//p' /etc/flotilla/env)
		return 1
	fi
	printf 'FLOTILLA_%s=%s\n' NAME "$name" IP "$ip" ANCHOR_IP "$anchor" PUBLIC_IP "$public" PRIVATE_IP "$private" \
		>/etc/flotilla/env.$$
	mv /etc/flotilla/env.$$ /etc/flotilla/env
	$loaded
}

# Translates destination $anchor to $ip, unless a socket is bound to $anchor. Docker's DNAT has higher priority.
# A UDP flow with no listener is rejected; otherwise its conntrack entry would keep the translation,
# and the flow would never reach a server that binds $anchor later.
set_nat() {
	nft -f - <<EOF
table ip flotilla
delete table ip flotilla
table ip flotilla {
	chain arriving {
		type nat hook prerouting priority -90
		ip daddr $anchor socket wildcard 0 accept
		ip daddr $anchor dnat to $ip
	}
	chain leaving {
		type nat hook postrouting priority 90
		ip saddr != $ip accept
		oifname lo accept
		ip daddr { 10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16 } masquerade
		snat to $anchor
	}
	chain unheard {
		type filter hook input priority 0
		meta l4proto udp ct state new ct status dnat socket wildcard <= 1 accept
		meta l4proto udp ct state new ct status dnat ip daddr $ip reject
	}
}
EOF
}

# Adds $ip to the loopback interface. Without the NAT rules, servers bound to $ip would be unreachable.
bind_ip() {
	src=$anchor
	$bind && [ -n "$anchor" ] || return 0
	if nft list chain ip flotilla leaving 2>&1 | grep -q snat || set_nat 2>/dev/null; then
		src=$ip
		ip address replace "$ip/32" dev lo
	else
		ip address del "$ip/32" dev lo 2>/dev/null
		return 1
	fi
}

install_nft() {
	command -v nft >/dev/null || timeout 300 sh -c 'export DEBIAN_FRONTEND=noninteractive
		{ apt-get update; apt-get -o DPkg::Lock::Timeout=120 install -y nftables; } || dnf install -y nftables' >/dev/null 2>&1
}

add_rule() { ip rule list pref "$2" | grep -q . || ip rule add "$@"; }

# Sets the default route to the anchor gateway, except for packets to the metadata service
# and packets from $public, such as SSH responses.
set_route() {
	ip route replace throw "$host" table $table
	add_rule pref 32700 lookup main suppress_prefixlength 0
	add_rule pref 32701 not from "$public" lookup $table
	ip route replace default via "$gateway" src "$src" table $table
}

# The gateway drops all traffic while $ip is not assigned to the droplet, so the route exists only while it is.
sync_route() {
	bind_ip
	$outbound && has_anchor || return 0
	# If the request fails, assume that the assignment is unchanged.
	actual=$(get_meta reserved_ip/ipv4/ip_address) || actual=$egress
	# Either ip_address or active may signal unassignment. active=false counts only after it has been true.
	active=$(get_meta reserved_ip/ipv4/active)
	[ "$active" != true ] || was_active=true
	if [ "$actual" = "$ip" ] && [ "$was_active$active" != truefalse ]; then
		set_route
		[ "$egress" = "$ip" ] || log "egress IP is $ip"
		egress=$ip
	else
		ip route del default table $table 2>/dev/null && log "$ip unassigned: egress IP is $public"
		egress=$public
	fi
}

has_ip() { [ "$(get_meta reserved_ip/ipv4/ip_address)" = "$ip" ]; }

# Blocks a replacement droplet until $ip is assigned. The user's parts and sshd start afterwards.
gate_boot() {
	$gated && [ ! -e /etc/flotilla/released ] || return 0
	log "waiting for reserved IP $ip"
	until has_ip; do sleep 0.5; done
	: >/etc/flotilla/released
}

case $1 in
start)
	start_guard
	start_volumes
	gate_boot
	save_env || log "metadata unavailable"
	sync_route
	if $watch || ! $loaded; then
		systemd-run --quiet --no-block --unit=flotilla -p Restart=on-failure -p DefaultDependencies=no \
			-p StandardOutput=null "$0" watch
	fi
	;;
watch)
	# $ip may be assigned or unassigned at any time, a network restart deletes routes, and nft rules may be flushed.
	until save_env; do set_guard; mount_volumes; sleep 2; done
	has_anchor || [ "$bind$outbound" = falsefalse ] || log "no anchor address: routes unchanged"
	while $watch; do set_guard; mount_volumes; sync_route; sleep 2; done
	;;
guard) set_guard ;;
gate) [ ! -e /run/flotilla.failed ] && await_volumes ;;
wait)
	mkdir /run/flotilla.waited 2>/dev/null || exit 0
	! $bind || install_nft
	log "waiting up to ${wait}s for $ip"
	if timeout "$wait" "$0" await; then log "holding $ip"; else log "gave up waiting for $ip"; fi
	save_env
	bind_ip || log "cannot bind $ip: nft missing or failed; listen on 0.0.0.0"
	;;
await)
	until has_ip && save_env; do sleep 1; done
	sync_route
	;;
esac
