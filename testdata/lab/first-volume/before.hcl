cluster {
  name   = "lab"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
}

group "db" {
  names     = ["db"]
  user_data = "#!/bin/sh\nmkdir -p /srv/data\n"
}
