# Two web servers that share one reserved IP. `flotilla failover pair-web-1` reassigns the IP.

cluster {
  name   = "pair"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
}

group "web" {
  count       = 2
  reserved_ip = "shared"
  user_data   = templatefile("web.tftpl")

  allow {
    ports = [80]
  }

  # Probes each droplet's public IP, so that the standby is also checked.
  ready {
    http = "http://${self.public_ip}/"
  }
}

output "url" {
  value = "http://${group.web[0].ip}/"
}
