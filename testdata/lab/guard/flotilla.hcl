cluster {
  name   = "lab"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
  key    = "not a secret, since this is only a test"
  tls    = true
}

locals {
  user_data = templatefile("check-access.tftpl")
}

group "guarded" {
  names       = ["plain", "nftless"]
  reserved_ip = "none"
  user_data   = local.user_data
}

group "open" {
  names     = ["open"]
  user_data = local.user_data
  boot { guard = false }
}

# This node has no package repository, so it cannot install nftables.
group "broken" {
  names     = ["nftless-offline"]
  user_data = local.user_data
}
