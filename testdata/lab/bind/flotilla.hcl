cluster {
  name   = "lab"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
}

group "node" {
  names     = ["server", "client-nftless"]
  user_data = templatefile("servers.tftpl")
}

group "off" {
  names = ["unbound"]
  boot { bind = false }
}
