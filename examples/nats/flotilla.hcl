# NATS with JetStream, and each node's data on its own volume.
# A stream created with --replicas 3 tolerates the loss of any one node.

variable "members" {
  type    = number
  default = 3
}

variable "clients" {
  description = "Addresses and networks that may connect to port 4222, such as [\"198.51.100.7\"]"
  type        = list(string)
  default     = []
}

cluster {
  name   = "nats"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
  key    = file("flotilla.key")
  tls    = true
}

group "server" {
  count     = var.members
  user_data = templatefile("nats.tftpl")

  file "/etc/nats-server.conf" {
    owner = "nats"
    content = templatefile("server.conf.tftpl", {
      tls_files = "ca_file: /etc/flotilla/tls/ca.pem, cert_file: /etc/flotilla/tls/cert.pem, key_file: /etc/nats-key.pem"
    })
  }

  # A running server reloads its routes and passwords, and keeps its clients.
  on_change = <<-EOT
    nats-server -t -c /etc/nats-server.conf
    systemctl enable nats-server
    systemctl reload-or-restart nats-server
  EOT

  volume "data" {
    size = 10
  }

  allow {
    ports = [4222]
    from  = var.clients
  }

  # Passes when all of the server's stream replicas are current.
  ready {
    ssh = "curl -fsS localhost:8222/healthz"
  }

  # The request is retried, because the other servers may first have to elect a leader.
  leave {
    ssh = <<-EOT
      systemctl disable --now nats-server
      for _ in $(seq 10); do
        python3 - <<'END' && exit
      ${templatefile("leave.py.tftpl")}
      END
        sleep 2
      done
      exit 1
    EOT
  }
}

output "password" {
  value = secret("app")
}

# Connects from any machine with SSH access, through a tunnel that has an idle timeout of one minute.
output "connect" {
  value = trimspace(<<-EOT
    [ -e me.pem ] || flotilla certificate me >&2
    flotilla inventory --format known-hosts >known_hosts
    for ip in ${join(" ", nodes[*].ip)}; do
      ssh -n -o UserKnownHostsFile=known_hosts -o ConnectTimeout=5 -o ServerAliveInterval=5 \
        -o ControlMaster=auto -o ControlPath=.tunnel -o ControlPersist=60 -o ExitOnForwardFailure=yes \
        ${join(" ", [for i, n in nodes : "-L ${14222 + i}:${n.ip}:4222"])} root@$ip true && break
    done
    NATS_USER=app NATS_PASSWORD=$(flotilla output password --show-sensitive) nats --tlsca ca.pem --server ${join(",", [for i, n in nodes : "tls://localhost:${14222 + i}"])}
  EOT
  )
}

# Connects from an address in var.clients.
output "connect_directly" {
  value = "[ -e ca.pem ] || flotilla certificate me; NATS_USER=app NATS_PASSWORD=$(flotilla output password --show-sensitive) nats --tlsca ca.pem --server ${join(",", formatlist("tls://%s", nodes[*].ip))}"
}
