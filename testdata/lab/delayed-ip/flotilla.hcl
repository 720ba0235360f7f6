cluster {
  name   = "lab"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"

  boot {
    wait = "1s"
  }
}

group "delayed" {
  user_data = "#cloud-config\nruncmd: ['curl -s http://192.0.2.2:8080/whoami >/root/runcmd']\n"
}

group "anchorless" {}

group "inbound" {
  boot {
    outbound = false
  }
}

group "none" {
  reserved_ip = "none"
}
