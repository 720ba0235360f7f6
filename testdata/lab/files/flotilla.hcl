variable "setting" { default = "first" }
variable "script" { default = "true" }
variable "hook" { default = "true" }
variable "password" {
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
  count = 2
  hosts = true

  part {
    content = "#cloud-config\nmanage_etc_hosts: true\n"
  }
  part {
    content = <<-EOT
      #!/bin/sh
      getent hosts ${peers[0].name} >/root/peer
      groupadd service
      test ! -e /etc/service.conf && ${var.script}
    EOT
  }

  file "/etc/service.conf" {
    content = "setting=${var.setting}\npassword=${var.password}\n"
    mode    = "0640"
    owner   = "root:service"
  }

  on_change = <<-EOT
    ps -eo args >>/root/arguments
    ${var.hook}
    echo $FLOTILLA_CHANGED "$(head -n 1 /etc/service.conf)" >>/root/changes
  EOT

  ready {
    ssh = "sudo grep -q ^password /etc/service.conf && ! sudo grep -q broken /etc/service.conf"
  }

  drain {
    ssh = "sudo touch /root/drained"
  }
}
