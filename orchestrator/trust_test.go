package orchestrator

import (
	"fmt"
	"strings"
	"testing"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/internal/store"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/internal/simulator"
)

const (
	clusterKey      = "0123456789abcdef0123456789abcdef"
	otherClusterKey = "fedcba9876543210fedcba9876543210"
)

func withPIN(pin string) func(*Group) {
	return func(group *Group) {
		group.UserData = func(self Self, _ *Cluster) (cloudinit.UserData, error) {
			prefix := "#!/bin/sh\necho " + self.Name + " "
			return cloudinit.UserData{{Content: prefix + pin + "\n", Redacted: prefix + "(sensitive)\n"}}, nil
		}
	}
}

func TestDropletCreationRejectsClusterKeyMismatch(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		// Adding a key to a running cluster makes no node stale until its group enables TLS.
		f.mustRun(newSpec(newGroup("db", 1, withoutIP)), Up{})
		f.assertEqual("stale",
			listStaleReasons(f.mustRun(newKeyedSpec(clusterKey, newGroup("db", 1, withoutIP)), Up{})), "[[]]")
		tlsGroup := newGroup("db", 2, withoutIP, func(group *Group) { group.TLS = true })
		f.mustRun(newKeyedSpec(clusterKey, newGroup("db", 2, withoutIP)), Up{})
		f.assertEqual("stale", listStaleReasons(f.assertNoWrites(newKeyedSpec(clusterKey, tlsGroup), Up{})),
			"[[tls] [tls]]")
		f.Edit((*simulator.Account).RemoveUnusedTags)

		for key, expected := range map[string]diag.Code{otherClusterKey: diag.KeyMismatch, "": diag.KeyMissing} {
			f.assertRejected(newKeyedSpec(key, newGroup("db", 3, withoutIP)), Up{}, expected)
			f.assertRejected(newKeyedSpec(key, newGroup("db", 2, withoutIP)), Replace{Stale: true}, expected)
			f.assertEqual("unknown",
				f.assertNoWrites(newKeyedSpec(key, newGroup("db", 2, withoutIP)), Status{}).Nodes[1].StaleUnknown, true)
			f.assertNoWrites(newKeyedSpec(key, newGroup("db", 2, withoutIP)), Up{})
		}
		f.assertEqual("the key is in the account", strings.Contains(f.serializeAccount(), clusterKey), false)

		// The key may change once the cluster has no droplet.
		f.mustRun(newKeyedSpec(clusterKey, newGroup("db", 0), newGroup("web", 1)), Up{Prune: true})
		f.mustRun(newSpec(), Down{KeepIPs: true})
		f.mustRun(newKeyedSpec(otherClusterKey, newGroup("web", 1)), Up{})
		f.assertRejected(newKeyedSpec(clusterKey, newGroup("web", 2)), Up{}, diag.KeyMismatch)
		f.mustRun(newSpec(), Down{})
		f.assertEmptyAccount()
	})
}

func TestRecordDigestOfSecretIsStretchedOrKeyed(t *testing.T) {
	for key, scheme := range map[string]store.Scheme{"": store.SchemeArgon2, clusterKey: store.SchemeHostKey} {
		runSubtest(t, fmt.Sprintf("key %q", key), simulator.Config{}, func(f *fixture) {
			spec := newKeyedSpec(key, newGroup("db", 2, withPIN("123456")))
			f.mustRun(spec, Up{})
			record := parseRecord(f.Account().FindDropletByName("shop-db-0"))
			userData, _ := spec.Groups[0].UserData(Self{Node: Node{Name: "shop-db-0"}}, nil)
			sum := userData.Sum()
			digests := strings.TrimPrefix(record.Digests, string(scheme))
			f.assertEqual("scheme", record.Scheme(), scheme)
			unstretchedDigest := store.ComputeDigest(6, record.Salt, "user_data", string(sum[:]))
			f.assertEqual("the digest is unstretched and unkeyed", strings.HasPrefix(digests, unstretchedDigest), false)
			f.assertContains(f.serializeAccount(), "flotilla:shop:v2:")
			f.assertEqual("stale", listStaleReasons(f.assertNoWrites(spec, Up{})), "[[] []]")
			spec = newKeyedSpec(key, newGroup("db", 2, withPIN("654321")))
			f.assertEqual("stale", listStaleReasons(f.assertNoWrites(spec, Up{})), "[[user_data] [user_data]]")
		})
	}
}

// The records in this test must never be edited: every later release has to report them as current.
func TestStatusReadsFormatV2Digests(t *testing.T) {
	for key, record := range map[string]string{
		"": "bwgv44mj:1:0:founding:n:eulkrqfcpbda5z:" +
			"suep4p4-wlddtg-lem6b6-0-ukqwb5-bp47uc-2lglgs-h2yryz-noowmz-gqe6m2",
		clusterKey: "bwgv44mj:1:0:founding:n:qip4ymrn7lrypv:" +
			"hyljnpk-4xzxp6-7e5rio-0-cpyi7u-rkmp5g-xdjh4l-4mglja-f22t3v-5vwre2",
	} {
		runSubtest(t, fmt.Sprintf("key %q", key), simulator.Config{}, func(f *fixture) {
			spec := newKeyedSpec(key, newGroup("db", 1, withoutIP, withPIN("123456")))
			f.mustRun(spec, Up{})
			f.Edit(func(account *simulator.Account) {
				tags := account.Droplets[0].Tags
				tags[len(tags)-1] = "flotilla:shop:v1:node:" + record
			})
			node := f.mustRun(spec, Status{}).Nodes[0]
			f.assertEqual("state, stale and unknown", []any{node.State, node.Stale, node.StaleUnknown},
				"[active [] false]")
		})
	}
}
