# MariaDB with Galera: every node accepts writes, and stores all the data on its own volume.

variable "members" {
  type    = number
  default = 3
}

variable "clients" {
  description = "Addresses and networks that may connect to port 3306, such as [\"198.51.100.7\"]"
  type        = list(string)
  default     = []
}

cluster {
  name   = "galera"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
  key    = file("flotilla.key")
  tls    = true
}

group "db" {
  count     = var.members
  user_data = templatefile("galera.tftpl")

  # Read at each start. A running server gets membership changes from the cluster.
  file "/etc/mysql/mariadb.conf.d/99-members.cnf" {
    content = "[mariadbd]\nwsrep_cluster_address = gcomm://${join(",", nodes[*].ip)}\n"
  }

  file "/etc/mysql/admin.sql" {
    content = "GRANT ALL ON *.* TO admin IDENTIFIED BY '${secret("admin")}' WITH GRANT OPTION;\n"
  }

  on_change = <<-EOT
    systemctl enable mariadb
    systemctl start --no-block mariadb
    case $FLOTILLA_CHANGED in *admin.sql*)
      until mariadb </etc/mysql/admin.sql 2>/dev/null; do sleep 1; done # passes once the node has joined
    esac
  EOT

  volume "data" {
    size  = 10
    mount = "/var/lib/mysql"
  }

  allow {
    ports = [3306]
    from  = var.clients
  }

  # Passes when the node is synced with the cluster, or is copying its data to a new node.
  ready {
    ssh = "mariadb -e 'SHOW STATUS' | grep -E 'wsrep_local_state_comment.(Synced|Donor)'"
  }

  # A server that stops gracefully no longer counts for the quorum.
  leave {
    ssh = "systemctl disable --now mariadb"
  }
}

output "password" {
  value = secret("admin")
}

output "hosts" {
  value = nodes[*].ip
}

# Connects from any machine with SSH access, through a tunnel that has an idle timeout of one minute.
output "connect" {
  value = trimspace(<<-EOT
    [ -e me.pem ] || flotilla certificate me >&2
    flotilla inventory --format known-hosts >known_hosts
    for ip in ${join(" ", nodes[*].ip)}; do
      ssh -n -o UserKnownHostsFile=known_hosts -o ConnectTimeout=5 -o ServerAliveInterval=5 \
        -o ControlMaster=auto -o ControlPath=.tunnel -o ControlPersist=60 -o ExitOnForwardFailure=yes \
        -L 13306:$ip:3306 root@$ip true && break
    done
    MYSQL_PWD=$(flotilla output password --show-sensitive) mariadb --user admin --ssl-ca ca.pem --ssl-verify-server-cert --protocol tcp --host localhost --port 13306
  EOT
  )
}

# Connects from an address in var.clients.
output "connect_directly" {
  value = "[ -e ca.pem ] || flotilla certificate me; MYSQL_PWD=$(flotilla output password --show-sensitive) mariadb --user admin --ssl-ca ca.pem --ssl-verify-server-cert --host ${nodes[0].ip}"
}
