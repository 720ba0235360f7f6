cluster {
  name   = "lab"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
}

# Redis and NATS are configured as in their documentation, with self.ip as the only address.
group "node" {
  count     = 3
  user_data = <<-EOT
    #!/bin/sh
    set -eu
    apt-get update && apt-get install -y redis-server nats-server socat

    cat >>/etc/redis/redis.conf <<END
    bind ${self.ip}
    protected-mode no
    cluster-enabled yes
    appendonly yes
    END
    cat >/etc/nats-server.conf <<END
    listen: ${self.ip}:4222
    cluster {
      name: lab
      listen: ${self.ip}:6222
      routes: ${jsonencode(formatlist("nats://%s:6222", peers[*].ip))}
    }
    END
    systemctl enable redis-server nats-server
    systemctl restart redis-server nats-server
    %{ if self.index == 0 ~}
    until redis-cli --cluster create ${join(" ", formatlist("%s:6379", nodes[*].ip))} --cluster-yes; do sleep 1; done
    %{ endif ~}
  EOT
}
