# PostgreSQL with automatic failover, by Patroni and etcd. A write is
# acknowledged when two nodes have stored it, and each node's data is on its own volume.

variable "members" {
  type    = number
  default = 3
  validation {
    condition     = var.members >= 3
    error_message = "The first three nodes also run etcd, and have to stay."
  }
}

variable "clients" {
  description = "Addresses and networks that may connect to port 5432, such as [\"198.51.100.7\"]"
  type        = list(string)
  default     = []
}

cluster {
  name   = "postgres"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
  key    = file("flotilla.key")
  tls    = true
}

locals {
  etcd_nodes = slice(nodes, 0, 3) # any further node is only a standby
  units      = self.index < 3 ? "patroni etcd" : "patroni"
}

group "db" {
  count     = var.members
  user_data = templatefile("postgres.tftpl", { units = local.units })
  hosts     = true # etcd stores its peers by name, so its data stays valid if they return at other addresses

  file "/etc/systemd/system/etcd.service.d/members.conf" {
    content = <<-EOT
      [Service]
      Environment=ETCD_INITIAL_CLUSTER=${join(",", [for n in local.etcd_nodes : "${n.name}=https://${n.name}:2380"])}
    EOT
  }

  file "/etc/patroni/config.yml" {
    owner   = "postgres"
    content = templatefile("patroni.yml.tftpl", { etcd_nodes = local.etcd_nodes })
  }

  # Patroni sets the roles' passwords only when it creates the database.
  file "/etc/patroni/roles.sql" {
    content = <<-EOT
      SELECT NOT pg_is_in_recovery() AS is_primary \gset
      \if :is_primary
      ALTER ROLE postgres PASSWORD '${secret("postgres")}';
      ALTER ROLE replicator PASSWORD '${secret("replicator")}';
      \endif
    EOT
  }

  on_change = <<-EOT
    systemctl daemon-reload
    if systemctl is-active --quiet patroni; then
      case $FLOTILLA_CHANGED in *roles.sql*) runuser -u postgres -- psql -v ON_ERROR_STOP=1 </etc/patroni/roles.sql; esac
      systemctl reload patroni
    fi
    systemctl enable ${local.units}
    systemctl start --no-block ${local.units}
  EOT

  volume "data" {
    size = 10
  }

  allow {
    ports = [5432]
    from  = var.clients
  }

  # Passes when etcd has a quorum, and the node is the running primary or a quorum standby that streams from it.
  # The quorum's members are stored in etcd, so a standby is still one of them while there is no primary.
  ready {
    ssh = <<-EOT
      cd /etc/flotilla/tls || exit
      for path in ${self.index < 3 ? "2379/health" : ""} 8008/read-only-quorum; do
        status=$(curl -fsS --cacert ca.pem --cert cert.pem --key key.pem "https://${self.ip}:$path") || exit
      done
      case $status in
        *'"state": "running"'*'"role": "primary"'* | *'"replication_state": "streaming"'*) ;;
        *) echo "postgres is neither a running primary nor streaming from one"; exit 1 ;;
      esac
    EOT
  }

  # If the primary stops gracefully, a standby is promoted at once.
  leave {
    ssh = "systemctl disable --now patroni"
  }
}

output "password" {
  value = secret("postgres")
}

locals {
  # psql tries each address until it finds the primary.
  options = "user=postgres target_session_attrs=read-write connect_timeout=3 sslmode=verify-full sslrootcert=ca.pem"
}

# Connects from any machine with SSH access, through a tunnel that has an idle timeout of one minute.
output "connect" {
  value = trimspace(<<-EOT
    [ -e me.pem ] || flotilla certificate me >&2
    flotilla inventory --format known-hosts >known_hosts
    for ip in ${join(" ", nodes[*].ip)}; do
      ssh -n -o UserKnownHostsFile=known_hosts -o ConnectTimeout=5 -o ServerAliveInterval=5 \
        -o ControlMaster=auto -o ControlPath=.tunnel -o ControlPersist=60 -o ExitOnForwardFailure=yes \
        ${join(" ", [for i, n in nodes : "-L ${15432 + i}:${n.ip}:5432"])} root@$ip true && break
    done
    PGPASSWORD=$(flotilla output password --show-sensitive) psql '${local.options} host=${join(",", [for n in nodes : "localhost"])} port=${join(",", [for i, n in nodes : 15432 + i])}'
  EOT
  )
}

# Connects from an address in var.clients.
output "connect_directly" {
  value = "[ -e ca.pem ] || flotilla certificate me; PGPASSWORD=$(flotilla output password --show-sensitive) psql '${local.options} host=${join(",", nodes[*].ip)}'"
}
