# An etcd cluster whose members know and authenticate each other from first boot.
# Peers and clients both need a certificate: `flotilla certificate NAME` creates a client certificate.

variable "members" {
  type    = number
  default = 3
}

variable "clients" {
  description = "Addresses and networks that may connect to port 2379, such as [\"198.51.100.7\"]"
  type        = list(string)
  default     = []
}

cluster {
  name   = "etcd"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
  key    = file("flotilla.key")
  tls    = true
}

group "member" {
  count     = var.members
  user_data = templatefile("etcd.tftpl")

  file "/etc/etcd-members" {
    content = <<-EOT
      members=${join(",", [for n in group.member : "${n.name}=https://${n.ip}:2380"])}
      peer_endpoints=${join(",", formatlist("https://%s:2379", peers[*].ip))}
    EOT
  }
  on_change = "etcd-start"

  allow {
    ports = [2379]
    from  = var.clients
  }

  # up finishes, and replace continues with the next member, when this member has a quorum.
  ready {
    ssh = "etcdctl endpoint health"
  }

  # up --prune first removes the member from etcd. It retries, because etcd rejects a removal just after another change.
  leave {
    ssh = <<-EOT
      export ETCDCTL_ENDPOINTS=${join(",", formatlist("https://%s:2379", peers[*].ip))}
      for _ in $(seq 15); do
        members=$(etcdctl member list) &&
          echo "$members" | awk -F ', ' '$3 == "${self.name}" { print $1 }' | xargs -r etcdctl member remove && exit
        sleep 2
      done
      exit 1
    EOT
  }
}

locals {
  endpoints = join(",", formatlist("https://%s:2379", group.member[*].ip))
}

output "endpoints" {
  value = local.endpoints
}

# Connects from any machine with SSH access, through a tunnel that has an idle timeout of one minute.
output "connect" {
  value = trimspace(<<-EOT
    [ -e me.pem ] || flotilla certificate me >&2
    flotilla inventory --format known-hosts >known_hosts
    for ip in ${join(" ", nodes[*].ip)}; do
      ssh -n -o UserKnownHostsFile=known_hosts -o ConnectTimeout=5 -o ServerAliveInterval=5 \
        -o ControlMaster=auto -o ControlPath=.tunnel -o ControlPersist=60 -o ExitOnForwardFailure=yes \
        ${join(" ", [for i, n in nodes : "-L ${12379 + i}:${n.ip}:2379"])} root@$ip true && break
    done
    etcdctl --cacert ca.pem --cert me.pem --key me-key.pem --endpoints ${join(",", [for i, n in nodes : "https://localhost:${12379 + i}"])}
  EOT
  )
}

# Connects from an address in var.clients.
output "connect_directly" {
  value = "[ -e me.pem ] || flotilla certificate me; etcdctl --cacert ca.pem --cert me.pem --key me-key.pem --endpoints ${local.endpoints}"
}
