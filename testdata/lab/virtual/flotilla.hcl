cluster {
  name   = "lab"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
}

group "virtual" {
  user_data = <<-EOT
    #!/bin/sh
    systemd-run python3 -m http.server --bind ${self.ip} --directory /etc/flotilla 8000
  EOT

  allow {
    ports = [8000]
  }
}
