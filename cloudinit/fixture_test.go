package cloudinit

import "net/netip"

var testHost = Host{Name: "web-0", IP: netip.MustParseAddr("203.0.113.11")}

func newCloudConfig(body string) UserData { return Text("#cloud-config\n" + body) }

const mimeMessage = `Content-Type: multipart/mixed; boundary="//"
MIME-Version: 1.0

--//
Content-Type: text/cloud-config; charset="us-ascii"
X-Merge-Type: list(append)+dict()+str()

runcmd: [ls]
--//
Content-Type: text/x-shellscript
Content-Transfer-Encoding: base64
Content-Disposition: attachment; filename="hi.sh"

IyEvYmluL3NoCmVjaG8gaMOpCg==
--//--
`
