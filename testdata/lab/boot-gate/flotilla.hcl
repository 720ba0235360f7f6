cluster {
  name   = "lab"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
  boot { wait = "3s" }
}

group "node" {
  part {
    content = "#cloud-boothook\n#!/bin/sh\ntouch /root/boothook"
  }
  part {
    content = <<-EOT
      #cloud-config
      bootcmd: [touch /root/bootcmd]
      write_files: [{ path: /root/written }]
      packages: [socat]
      runcmd: [touch /root/runcmd]
    EOT
  }
}
