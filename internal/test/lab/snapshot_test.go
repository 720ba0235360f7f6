//go:build lab

package lab

import (
	"strings"
	"testing"
	"time"
)

func TestPostgresTableIsRestoredFromSnapshot(t *testing.T) {
	lab := newEnvironment(t, t.TempDir(), 2*time.Second)
	lab.runScript("flotilla init postgres; " + allowAllClients + "; " + upCommand)
	client := &databaseClient{lab: lab}
	client.configureDirectConnection()
	client.retryQuery(`-c "CREATE TABLE t AS SELECT generate_series(1, 1000) AS v"`)

	lab.runScript("flotilla snapshot create before-drop --yes")
	lab.requireNoError(lab.reconcileAccount(lab.api.Account())) // the copies exist from here on
	client.retryQuery(`-c "DROP TABLE t; CREATE TABLE later (v int)"`)
	const listTables = `-Atc "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"`
	if tables := strings.TrimSpace(client.retryQuery(listTables)); tables != "later" {
		t.Fatalf("tables before the restore = %q, expected later", tables)
	}

	startTime := time.Now()
	lab.assertScriptOutput("flotilla snapshot restore before-drop --yes --timeout 5m 2>&1", "this is an outage")
	t.Logf("the restore took %.0f s", time.Since(startTime).Seconds())
	lab.runScript("flotilla status --check")
	if tables := strings.TrimSpace(client.retryQuery(listTables)); tables != "t" {
		t.Errorf("tables after the restore = %q, expected t", tables)
	}
	if sum := strings.TrimSpace(client.retryQuery(`-Atc "SELECT sum(v) FROM t"`)); sum != "500500" {
		t.Errorf("the sum of the rows = %s, expected 500500", sum)
	}
	client.retryQuery(`-c "INSERT INTO t VALUES (0)"`)
	lab.runScript("flotilla plan --detailed-exitcode; flotilla status --check")
	assertStandbysAreNotReadyWithoutPrimary(lab)
}

// assertStandbysAreNotReadyWithoutPrimary reproduces the state in which restored nodes start: etcd lists the standbys
// as members of the quorum, and no node is the primary. A probe that passed in it would end a restore too early.
func assertStandbysAreNotReadyWithoutPrimary(lab *environment) {
	lab.t.Helper()
	const stopPrimary = `cd /
		if [ "$(runuser -u postgres -- psql -Atc 'SELECT pg_is_in_recovery()')" = f ]; then
			patronictl -c /etc/patroni/config.yml pause --wait
			runuser -u postgres -- /usr/lib/postgresql/17/bin/pg_ctl stop -D /mnt/data/postgres/17
		fi`
	nodeNames := []string{"postgres-db-0", "postgres-db-1", "postgres-db-2"}
	for _, name := range nodeNames {
		_, err := lab.findHost(name).runScript(stopPrimary)
		lab.requireNoError(err)
	}
	expectedNote := "missing or not ready: " + strings.Join(nodeNames, ", ")
	lab.assertScriptOutput("flotilla status --check 2>&1 || true", expectedNote)
}
