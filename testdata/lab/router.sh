#!/bin/sh
# Configures this network namespace as a model of DigitalOcean's network: a reserved IP is a one-to-one
# NAT to a droplet's anchor address, which is otherwise unroutable. Connection tracking and firewalls
# run between the source and destination translations, where each packet has its public addresses.
set -eu
mount -t tmpfs tmpfs /run
mkdir /run/cgroup
mount -t cgroup2 cgroup2 /run/cgroup
ip link set lo up
ip address add 192.0.2.1/32 dev lo # the metadata service
ip address add 192.0.2.2/32 dev lo # represents the internet
sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.send_redirects=0 net.ipv4.conf.default.send_redirects=0 \
	net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0 net.ipv4.conf.default.proxy_arp=1
nft -f - <<'END'
table ip lab {
	map inbound { type ipv4_addr : ipv4_addr; }
	map outbound { type ipv4_addr : ipv4_addr; }
	chain hairpins {}
	chain firewalls {}
	chain from_hosts {
		type filter hook prerouting priority raw
		ip daddr 10.17.0.0/16 drop
		ip saddr 203.0.113.0/24 drop
		jump hairpins
		ip saddr set ip saddr map @outbound
		ip saddr 10.17.0.0/16 drop
	}
	chain to_hosts {
		ct state != { established, related } jump firewalls
		ip daddr set ip daddr map @inbound
	}
	chain forwarded {
		type filter hook prerouting priority mangle
		jump to_hosts
	}
	chain from_router {
		type route hook output priority mangle
		jump to_hosts
	}
}
END
ip route add 203.0.113.0/24 dev lo # routes a packet until the NAT rewrites its destination
