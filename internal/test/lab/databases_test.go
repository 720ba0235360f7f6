//go:build lab

package lab

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

const (
	allowAllClients = `echo 'clients = ["0.0.0.0/0"]' >terraform.tfvars`
	upCommand       = "flotilla up --yes --timeout 5m"
)

// A database describes a database example. Its arguments are appended to the command in the example's output
// "connect" or "connect_directly".
type database struct {
	exampleName      string
	hasVolumes       bool
	unit             string // the database's systemd unit
	hasPassword      bool
	disconnectScript string // disconnects a node from the cluster; the node must rejoin automatically
	setupArgs        string
	writeArgs        string // stores $ROW, through the node at $HOST unless the client selects a node
	readArgs         string // prints every row
}

func TestPostgresExampleKeepsAcknowledgedWrites(t *testing.T) {
	runDatabaseScenario(t, database{
		exampleName: "postgres",
		hasVolumes:  true,
		unit:        "patroni",
		hasPassword: true,
		setupArgs:   `-c 'CREATE TABLE IF NOT EXISTS t (v text)'`,
		writeArgs:   `-c "INSERT INTO t VALUES ('$ROW')"`,
		readArgs:    `-Atc 'SELECT v FROM t'`,
	})
}

func TestGaleraExampleKeepsAcknowledgedWrites(t *testing.T) {
	runDatabaseScenario(t, database{
		exampleName:      "galera",
		unit:             "mariadb",
		hasPassword:      true,
		hasVolumes:       true,
		disconnectScript: `mariadb -e "SET GLOBAL wsrep_cluster_address = ''"`,

		setupArgs: `-e 'CREATE DATABASE IF NOT EXISTS d; CREATE TABLE IF NOT EXISTS d.t (v varchar(40) PRIMARY KEY)'`,
		writeArgs: `--host $HOST -e "INSERT INTO d.t VALUES ('$ROW')"`,
		readArgs:  `--host $HOST -Nse 'SET wsrep_sync_wait = 1; SELECT v FROM d.t'`,
	})
}

func TestNATSExampleKeepsAcknowledgedWrites(t *testing.T) {
	runDatabaseScenario(t, database{
		exampleName: "nats",
		unit:        "nats-server",
		hasPassword: true,
		hasVolumes:  true,
		setupArgs:   `stream add t --subjects t --replicas 3 --defaults`,
		writeArgs:   `publish --jetstream t $ROW`,
		readArgs:    `subscribe --stream t --all --raw --terminate-at-end`,
	})
}

func TestEtcdExampleKeepsAcknowledgedWrites(t *testing.T) {
	runDatabaseScenario(t, database{
		exampleName: "etcd",
		unit:        "etcd",
		setupArgs:   "member list",
		writeArgs:   "put $ROW 1",
		readArgs:    "get --prefix row --keys-only",
	})
}

func runDatabaseScenario(t *testing.T, db database) {
	t.Helper()
	lab := newEnvironment(t, t.TempDir(), 2*time.Second)
	capture := lab.startPacketCapture()
	lab.runScript("flotilla init " + db.exampleName + "; " + upCommand)
	client := &databaseClient{lab: lab, database: db}
	client.configureDirectConnection()
	if _, output, err := client.runQuery(db.setupArgs); err == nil {
		t.Fatalf("a direct connection succeeded although var.clients is empty: %s", output)
	}
	client.connectCommand = lab.runScript("flotilla output connect")
	client.retryQuery(db.setupArgs)
	client.retryQuery(db.setupArgs) // reuses the open tunnel
	lab.runScript("ssh -o ControlPath=.tunnel -O exit tunnel; " + allowAllClients + "; " + upCommand)
	client.configureDirectConnection()

	stopWriter := client.startWriter()
	defer stopWriter()
	client.assertNoLostWrites("after bootstrap")
	for _, droplet := range lab.api.Account().Droplets {
		lab.api.Edit(func(account *simulator.Account) { account.RemoveDroplet(droplet.ID) })
		client.waitForWrites("after deleting " + droplet.Name)
		lab.runScript(upCommand)
		client.assertNoLostWrites("after recreating " + droplet.Name)
	}

	maxOldID := slices.Max(lists.Map(lab.api.Account().Droplets, func(d *simulator.Droplet) int { return d.ID }))
	lab.runScript("echo '# edited' >>" + db.exampleName + ".tftpl; flotilla replace --stale --yes --timeout 5m")
	if droplets := lab.api.Account().Droplets; len(droplets) != 3 || droplets[0].ID <= maxOldID {
		t.Fatalf("droplets after replace = %v, expected 3 with IDs above %d", droplets, maxOldID)
	}
	client.assertWritesDuringRollout(maxOldID)
	client.assertNoLostWrites("after replacing every member")

	if db.disconnectScript != "" {
		lab.waitForOutput(lab.api.Account().Droplets[0].Name, db.disconnectScript, "")
		lab.runScript(upCommand)
		client.assertNoLostWrites("after disconnecting a member")
	}
	assertUpdatesInPlace(client)
	lab.rebootHosts()
	lab.runScript(upCommand)
	client.assertNoLostWrites("after rebooting every member")
	if db.hasVolumes {
		lab.runScript("flotilla down --yes --keep-volumes; " + upCommand)
		client.configureDirectConnection()
		client.assertNoLostWrites("after recreating the cluster on its volumes")
	}
	stopWriter()
	if capture.hasPlaintext(rowPrefix) {
		t.Error("a row was sent over the network in plaintext")
	}
}

// assertUpdatesInPlace grows the cluster to five members, shrinks it to three, and changes its passwords.
func assertUpdatesInPlace(client *databaseClient) {
	lab := client.lab
	lab.t.Helper()
	droplets := lab.api.Account().Droplets
	describeProcesses := func() []string {
		return lists.Map(droplets, func(droplet *simulator.Droplet) string {
			host := lab.findHost(droplet.Name)
			invocationID, err := host.runScript("systemctl show -P InvocationID " + client.database.unit)
			lab.requireNoError(err)
			return fmt.Sprint(host.ID, "/", invocationID)
		})
	}
	initialProcesses := describeProcesses()

	lab.runScript(upCommand + " --var members=5; flotilla plan --detailed-exitcode --var members=5")
	client.assertNoLostWrites("after growing to five members")
	lab.runScript(upCommand + " --prune --delete-volumes; flotilla plan --detailed-exitcode")
	client.assertNoLostWrites("after shrinking to three members")
	if client.database.hasPassword {
		lab.runScript(`sed -Ei 's/secret\("([a-z]+)"\)/secret("\1-2")/' flotilla.hcl *.tftpl; ` + upCommand)
		client.configureDirectConnection()
		client.assertNoLostWrites("after changing the passwords")
	}
	if processes := describeProcesses(); !slices.Equal(processes, initialProcesses) {
		lab.t.Errorf("the droplets and processes are %v, expected %v", processes, initialProcesses)
	}
}
