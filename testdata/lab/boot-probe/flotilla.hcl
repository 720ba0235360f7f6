variable "script" { default = "true" }
variable "boothook" { default = "true" }

cluster {
  name   = "lab"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
}

# The group has no ready block, so replace uses the boot probe.
group "plain" {
  stateless = true
  part { content = "#cloud-boothook\n#!/bin/sh\n${var.boothook}\n" }
  part { content = "#!/bin/sh\necho the script has started\n${var.script}\n" }
}
