package orchestrator

import (
	"fmt"
	"testing"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// The tags and descriptions in this test are what format v1 stored. They must never be edited: every later release has
// to read all of them.
func TestUpReadsFormatV1(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.Edit(func(account *simulator.Account) {
			project := account.AddProject("flotilla.shop", "flotilla v1 addresses. Put nothing here.")
			account.AddProject("flotilla.shop.lock",
				"flotilla v1 lock: up--prune by ops@desk pid 7 machine - nonce abcdefghijkl until 1")
			droplet := account.AddDroplet("shop-web-0", "flotilla:shop", "flotilla:shop:group:web", "blue",
				"flotilla:shop:v1:tag:czdxncga",
				"flotilla:shop:v1:node:onyemhgp:2:1:founding:ocb00710b:aaaaaaaaaa:"+
					"mdo354-yipzeg-7qnurq-zahuij-tptvgc-shvpdu-ybbk7c-fmlfvr-5lkcpq")
			account.AddIP("nyc3").DropletID = droplet.ID
			account.AddIP("nyc3")                      // the external IP of shop-web-1
			account.AddIP("nyc3").Project = project.ID // an orphaned IP
			account.Firewalls = append(account.Firewalls, &simulator.Firewall{
				ID: "1", Name: "flotilla.shop.web", Tags: []string{"flotilla:shop:group:web"},
			})
			for _, tag := range []string{
				"flotilla:shop:v1:ledger:1:vleru4dvnv",
				"flotilla:shop:v1:ledger:2:onyemhgpocb00710bf-vleru4dvbcb00710cf-cgh4ly57nv",
				"flotilla:shop:v1:replace:onyemhgp2",
			} {
				account.Tags = append(account.Tags, &simulator.Tag{Name: tag})
			}
		})
		spec := newSpec(newGroup("web", 3, func(group *Group) {
			group.SSHKeys = []string{"laptop"}
			group.UserData = func(Self, *Cluster) (cloudinit.UserData, error) {
				return cloudinit.Text("#!/bin/sh\n"), nil
			}
		}))
		plan, err := f.planGoal(spec, Up{})
		f.assertEqual("validation error", err, nil)
		f.assertEqual("stale", plan.Nodes[0].Stale, "[]")
		f.assertEqual("IPs", lists.Map(plan.Nodes, func(node NodeStatus) string { return node.IP.String() }),
			"[203.0.113.11 203.0.113.12 192.0.2.1]")
		f.assertEqual("code of the first note", listNotes(plan.Report)[0].Code, diag.ReplaceUnfinished)
		f.assertContains(plan.Notes[0], diag.SuggestReplace("shop-web-0").String())

		f.mustRun(spec, Up{})
		f.assertEqual("the orphaned IP", f.findReservedIP("shop-web-2"), "203.0.113.13")
		f.assertEqual("tag count after a tag was removed from the spec",
			len(f.Account().FindDropletByName("shop-web-0").Tags), 3)
		for name, arrival := range map[string]string{"shop-web-1": ":founding:", "shop-web-2": ":replacing:"} {
			f.assertContains(fmt.Sprint(f.Account().FindDropletByName(name).Tags), arrival)
		}
		f.mustRun(spec, Down{})
		f.Edit(func(account *simulator.Account) {
			account.RemoveUnusedTags() // deletes the tag "blue"
			f.assertEqual("the external IP", account.IPs[0].Address, "203.0.113.12")
			account.RemoveIP("203.0.113.12")
		})
		f.assertEmptyAccount()
	})
}

func TestMaxLengthNamesFitInTags(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		const label = "a23456789b23456789c23456789d23456789e23456789f23456789g23456789"
		group := newGroup(label, 0, withNodeNames(label+"."+label+"."+label), func(group *Group) {
			group.SSHKeys = []string{"laptop"}
		})
		spec := Spec{Name: label, Groups: []Group{group}}
		f.mustRun(spec, Up{})
		f.assertNoWrites(spec, Up{})
	})
}
