//go:build lab

package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// etcdScript starts etcd on the data in /mnt/data. Its arguments are the node's reserved IP, and all members.
const etcdScript = `systemctl mask etcd
until apt-get update && apt-get install -y etcd-server etcd-client; do sleep 5; done
systemctl unmask etcd
install -d -m 700 -o etcd /mnt/data/etcd
cat >/etc/default/etcd <<END
ETCD_NAME=%[1]s
ETCD_DATA_DIR=/mnt/data/etcd
ETCD_LISTEN_PEER_URLS=http://0.0.0.0:2380
ETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:2379
ETCD_INITIAL_ADVERTISE_PEER_URLS=http://%[1]s:2380
ETCD_ADVERTISE_CLIENT_URLS=http://%[1]s:2379
ETCD_INITIAL_CLUSTER=%[2]s
END
systemctl restart --no-block etcd
`

// importedClusterFile has a variable for the client port, and takes the user_data.
const importedClusterFile = `variable "port" { default = 2379 }
cluster {
  name   = "etcd"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
}
group "member" {
  count     = 3
  user_data = <<-EOT
#!/bin/sh -e
%sEOT
  file "/etc/peers" { content = join(" ", peers[*].ip) }
  volume "data" { size = 1 }
  allow { ports = [var.port] }
  ready { ssh = "etcdctl endpoint health" }
}
`

// addEtcdCluster adds three members as Terraform would create them, and returns their reserved IPs.
func addEtcdCluster(account *simulator.Account) (addresses []string) {
	for range 3 {
		addresses = append(addresses, account.AddIP("nyc3").Address)
	}
	members := lists.Map(addresses, func(address string) string { return address + "=http://" + address + ":2380" })
	for i, address := range addresses {
		droplet := account.AddDroplet(fmt.Sprint("legacy-", i), "legacy")
		droplet.SSHKeys = []string{"lab"}
		account.IP(address).DropletID = droplet.ID
		volume := account.AddVolume(droplet.Name+"-disk", droplet)
		volume.Filesystem = "ext4"
		droplet.UserData = "#!/bin/sh -e\nmkdir /mnt/data\nmount /dev/disk/by-id/scsi-0DO_Volume_" + volume.Name +
			" /mnt/data\n" + fmt.Sprintf(etcdScript, address, strings.Join(members, ","))
	}
	return addresses
}

func TestEtcdIsImportedAndReplacedWithoutLostWrites(t *testing.T) {
	lab := newEnvironment(t, t.TempDir(), 2*time.Second)
	client := &databaseClient{
		lab: lab, database: database{writeArgs: "put $ROW 1", readArgs: "get --prefix row --keys-only"},
	}
	lab.api.Edit(func(account *simulator.Account) { client.nodeIPs = addEtcdCluster(account) })
	client.connectCommand = "etcdctl --endpoints " + strings.Join(client.nodeIPs, ":2379,") + ":2379"
	// A replacement finds its membership on the volume, so it never uses the initial members.
	clusterFile := fmt.Sprintf(importedClusterFile, fmt.Sprintf(etcdScript, "${self.ip}", ""))
	lab.requireNoError(os.WriteFile(filepath.Join(lab.workDirectory, "flotilla.hcl"), []byte(clusterFile), 0o600))
	stopWriter := client.startWriter()
	defer stopWriter()
	client.waitForWrites("before the import")
	oldDroplets := lab.api.Account().Droplets
	describeProcesses := func() []string {
		return lists.Map(oldDroplets, func(droplet *simulator.Droplet) string {
			lab.waitForOutput(droplet.Name, "etcdctl endpoint health 2>&1", "is healthy")
			invocationID, err := lab.findHost(droplet.Name).runScript("systemctl show -P InvocationID etcd")
			lab.requireNoError(err)
			return invocationID
		})
	}
	initialProcesses := describeProcesses()

	const importCommand = "flotilla import --yes etcd-member-0 legacy-0 etcd-member-1 legacy-1 etcd-member-2 legacy-2"
	lab.assertScriptOutput("! "+importCommand+" --var port=80 2>&1", "closes tcp 2379")
	lab.assertScriptOutput("! flotilla import --yes etcd-member-0 legacy-0 2>&1", "closes tcp 2380 (in use by")
	lab.runScript(importCommand + "; " + upCommand + "; flotilla plan --detailed-exitcode")
	lab.assertScriptOutput("flotilla exec etcd-member-0 -- cat /etc/peers", client.nodeIPs[1])
	client.assertNoLostWrites("after the import")
	if processes := describeProcesses(); !slices.Equal(processes, initialProcesses) {
		t.Errorf("the processes after the import are %v, expected %v", processes, initialProcesses)
	}

	lab.runScript("flotilla replace member --yes --timeout 5m; flotilla plan --detailed-exitcode")
	client.assertWritesDuringRollout(oldDroplets[2].ID)
	client.assertNoLostWrites("after replacing every member")
	if account := lab.api.Account(); len(account.Volumes) != 3 || account.Droplets[0].ID <= oldDroplets[2].ID {
		t.Errorf("the account has %v and %v, expected three volumes on new droplets", account.Volumes, account.Droplets)
	}
}
