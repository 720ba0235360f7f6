# Two app nodes, each configured with its reserved IP, its peer's, and the private IP
# of a MariaDB droplet. In Terraform, this is `Error: Cycle`.

cluster {
  name   = "shop"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
}

group "mysql" {
  reserved_ip = "none"
  user_data   = file("mysql.yaml")

  # The data persists when the droplet is replaced.
  volume "data" {
    size  = 10
    mount = "/var/lib/mysql"
  }
}

group "app" {
  count = 2
  user_data = templatefile("app.tftpl", {
    my_ip    = self.ip
    peer_ips = peers[*].ip
    mysql_ip = droplet.mysql[0].private_ip # app is created after mysql has this address
  })

  allow {
    ports = [80]
  }
}

output "urls" {
  value = formatlist("http://%s", group.app[*].ip)
}
