cluster {
  name   = "demo"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
  # If ssh_keys is unset, the nodes get the account's SSH keys that are also in your ~/.ssh.
}

group "node" {
  count = 3
  hosts = true # every node's name is in /etc/hosts

  # Written at first boot. After a change of count or of the template, `flotilla up` updates it in place.
  file "/etc/peers" {
    content = templatefile("node.tftpl")
  }
}

output "ips" {
  value = nodes[*].ip
}
