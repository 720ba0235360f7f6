variable "name" { default = "db" }
variable "last_command" { default = "true" }
variable "gib" { default = 1 }
variable "wait" { default = "10m" }

cluster {
  name   = "lab"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
  boot { wait = var.wait }
}

group "db" {
  names     = [var.name]
  user_data = <<-EOT
    #!/bin/sh
    touch /root/ran
    echo ${self.arrival} >>/srv/data/rows
    ${var.last_command}
  EOT

  volume "data" {
    size  = var.gib
    mount = "/srv/data"
  }
}
