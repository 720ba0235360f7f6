variable "token" {
  default   = "hunter2"
  sensitive = true
}

cluster {
  name     = "lab"
  region   = "nyc3"
  size     = "s-1vcpu-1gb"
  image    = "debian-13-x64"
  ssh_user = "debian"
}

group "node" {
  user_data = <<-EOT
    #!/bin/sh
    sleep 5
    date +%s >/tmp/failed-at
    echo failed with ${var.token}
    exit 1
  EOT

  ready {
    ssh = "test -e /done"
  }
}
