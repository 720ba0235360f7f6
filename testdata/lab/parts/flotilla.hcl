cluster {
  name   = "lab"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
}

locals {
  print_source_ip = "curl -s http://192.0.2.2:8080/whoami"
}

group "parts" {
  part {
    content = <<-EOT
      #cloud-config
      write_files:
        - path: /root/text
          content: naïve — 🚀
      runcmd:
        - ${local.print_source_ip} >/root/runcmd
    EOT
  }
  part {
    content = "## template: jinja\n#!/bin/sh\necho {{ v1.local_hostname }} >/root/jinja\n"
  }
  part {
    content = <<-EOT
      Content-Type: multipart/mixed; boundary="b"
      MIME-Version: 1.0

      --b
      Content-Type: text/x-shellscript; charset="utf-8"
      Content-Transfer-Encoding: 8bit

      #!/bin/sh
      echo spliced é >/root/mime
      --b--
    EOT
  }
  part {
    content = "#!/bin/sh\n%{for i in range(9)}%{for j in range(1000)}echo line ${j} of ${i} >/root/long\n%{endfor}%{endfor}"
  }
  part {
    content_type = "text/x-shellscript"
    content      = "echo ran >/root/no-header"
  }
  part {
    filename = "00-first.sh"
    content  = "\r\n#!/bin/sh\r\n${local.print_source_ip} >/root/script\r\n"
  }
  part {
    content_type = "text/x-shellscript-per-boot"
    content      = "${local.print_source_ip} >/root/per-boot"
  }

  ready {
    ssh = "cloud-init status --wait"
  }
}
