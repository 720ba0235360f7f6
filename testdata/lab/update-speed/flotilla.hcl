variable "setting" { default = "0" }
variable "has_probe" { default = false }

cluster {
  name     = "lab"
  region   = "nyc3"
  size     = "s-1vcpu-1gb"
  image    = "debian-13-x64"
}

group "node" {
  count = 10

  file "/etc/service.conf" {
    content = "setting=${var.setting}\n${join("\n", peers[*].ip)}\n"
  }
  on_change = "systemctl reload-or-restart ssh"

  dynamic "ready" {
    for_each = var.has_probe ? [1] : []
    content {
      ssh = "systemctl is-active ssh"
    }
  }
}
