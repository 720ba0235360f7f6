#!/bin/sh
# Publishes a container's port 80 as 7080, with the rules that Docker would create.
set -eu
ip netns add container
ip link add container0 type veth peer name eth0 netns container
ip address add 172.17.0.1/16 dev container0
ip link set container0 up
ip -n container address add 172.17.0.2/16 dev eth0
ip -n container link set eth0 up
ip -n container route add default via 172.17.0.1
unshare --mount sh -c 'mount -o remount,rw /proc/sys && echo 1 >/proc/sys/net/ipv4/ip_forward'
nft -f - <<'END'
table ip docker {
	chain in { type nat hook prerouting priority dstnat; fib daddr type local tcp dport 7080 dnat to 172.17.0.2:80; }
	chain out { type nat hook postrouting priority srcnat; ip saddr 172.17.0.0/16 oifname != container0 masquerade; }
}
END
# shellcheck disable=SC2016 # socat's shell expands SOCAT_PEERADDR
systemd-run -q ip netns exec container socat TCP4-LISTEN:80,fork 'SYSTEM:read _; echo from $SOCAT_PEERADDR'
