package orchestrator

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/pki"
	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator/internal/planner"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

func (f *fixture) mustSave(spec Spec, goal Goal) *SavedPlan {
	f.t.Helper()
	saved, err := f.savePlan(spec, goal)
	f.assertEqual("the error of saving the plan", err, nil)
	return saved
}

func (f *fixture) encodePlan(spec Spec, goal Goal) string {
	f.t.Helper()
	planned, _ := f.planGoal(spec, goal)
	var file strings.Builder
	f.assertEqual("the error of Save", planned.Save(&file), nil)
	return file.String()
}

func TestSavedPlanResumesAfterKillAtEveryWrite(t *testing.T) {
	before := newSpec(newGroup("db", 1, withVolume(1)), newGroup("web", 2, withSharedIP, withUsesDroplets("db")))
	after := newSpec(newGroup("db", 2, withVolume(2)), newGroup("web", 1, withSharedIP, withUsesDroplets("db")))
	for _, goal := range []Goal{Up{Prune: true, Rollout: true}, Down{Volumes: DeleteVolumes}} {
		for writeNumber, isKilled := 1, true; isKilled; writeNumber++ {
			runSubtest(t, fmt.Sprint(getGoalName(goal), writeNumber), simulator.Config{}, func(f *fixture) {
				f.mustRun(before, Up{})
				saved := f.mustSave(after, goal)
				isKilled = f.stopAtWrite(after, saved, writeNumber, killedLocally)
				f.mustRun(after, saved)
				f.assertNoWrites(after, saved)
				f.assertNoWrites(after, goal)
			})
		}
	}
}

func TestSavedPlanIsRejectedIfAnyWriteIsNewOrDifferent(t *testing.T) {
	two := newSpec(newGroup("web", 2))
	three := newSpec(newGroup("web", 3))
	tests := map[string]struct {
		spec     Spec
		goal     Goal
		change   func(*fixture)
		expected string
	}{
		"a droplet is lost": {
			two, Up{}, func(f *fixture) { f.deleteOldestDroplet("shop-web-0") }, "create shop-web-0",
		},
		"a new node has had a droplet": {three, Up{}, func(f *fixture) {
			f.mustRun(three, Up{})
			f.deleteOldestDroplet("shop-web-2")
		}, "as replacing, nyc3"},
		"another spec has created the new node": {three, Up{}, func(f *fixture) {
			f.mustRun(newSpec(newGroup("web", 3, withVersion("2"))), Up{})
		}, "of shop-web-2, which is stale and not the planned droplet"},
		"a peer has another IP": {three, Up{}, func(f *fixture) {
			address := f.findReservedIP("shop-web-0")
			f.Edit(func(account *simulator.Account) { account.RemoveIP(address) })
			f.mustRun(two, Up{})
		}, "the IP of shop-web-0: 203.0.113.11 -> 203.0.113.13"},
		"the cluster is protected": {two, Up{}, func(f *fixture) {
			f.mustRun(Spec{Name: "shop", Protect: true, Groups: two.Groups}, Up{})
		}, "protect: true -> false"},
		"a rule is added": {two, Up{}, func(f *fixture) {
			f.mustRun(newSpec(newGroup("web", 2, withRules(Rule{Ports: []PortRange{Port(80)}, From: Anywhere()}))),
				Up{})
		}, "- rule: tcp 80 from anywhere"},
		"the node is replaced from another spec": {two, newReplaceGoal("shop-web-0"), func(f *fixture) {
			f.mustRun(newSpec(newGroup("web", 2, withVersion("2"))), newReplaceGoal("shop-web-0"))
		}, "replace shop-web-0: stale"},
		"the limit is reached": {two, Replace{Nodes: []string{"shop-web-0"}, DeleteFirst: true}, func(f *fixture) {
			f.Edit(func(account *simulator.Account) { account.AddDroplet("unowned") })
		}, "before creating others"},
		"the cluster is recreated": {two, Down{}, func(f *fixture) {
			f.mustRun(two, Down{})
			f.mustRun(two, Up{})
		}, "delete shop-web-0"},
	}
	for name, test := range tests {
		runSubtest(t, name, simulator.Config{DropletLimit: 3}, func(f *fixture) {
			f.mustRun(two, Up{})
			saved := f.mustSave(test.spec, test.goal)
			test.change(f)
			f.assertRejected(test.spec, saved, diag.PlanChanged, test.expected)
		})
	}
}

func TestSavedPlanIsVerifiedAgainUnderLock(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("web", 1))
		f.mustRun(spec, Up{})
		saved := f.mustSave(spec, Down{})
		f.backgroundRuns.Go(func() { f.mustRun(newSpec(newGroup("web", 2)), Up{}) })
		time.Sleep(2 * time.Second)
		result, err := f.runGoal(spec, saved)
		f.assertErrorCode(err, diag.PlanChanged, "delete shop-web-1")
		f.assertEqual("changed", result.Changed, false)
		f.assertCounts(2, 2)
	})
}

func TestSavedRolloutStillSkipsNodeThatHadNoPeer(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
		spec := newSpec(newGroup("db", 2))
		saved := f.mustSave(spec, upRollout)
		f.mustRun(spec, saved)
		f.assertNoWrites(spec, saved)
	})
}

func withSecret(secret string) func(*Group) {
	return func(group *Group) {
		group.UserData = func(Self, *Cluster) (cloudinit.UserData, error) {
			return cloudinit.UserData{{Content: "#!/bin/sh\necho " + secret,
				Redacted: "#!/bin/sh\necho (sensitive)"}}, nil
		}
	}
}

func TestSavedPlanNamesInputThatDiffers(t *testing.T) {
	withProbe := func(probe Probe) func(*Group) {
		return func(group *Group) { group.Ready = func(Self, *Cluster) (Probe, error) { return probe, nil } }
	}
	withReplacingBranch := func(group *Group) {
		group.UserData = func(self Self, cluster *Cluster) (cloudinit.UserData, error) {
			return renderAllInputs(map[bool]string{true: "2", false: "1"}[self.Arrival == Replacing])(self, cluster)
		}
	}
	withSource := func(source string) func(*Group) {
		return withRules(Rule{Ports: []PortRange{Port(80)}, From: []netip.Prefix{netip.MustParsePrefix(source)}})
	}
	tests := map[string][2]func(*Group){
		"Stateless of group web (false -> true)":    {withOwnIP, withStateless},
		"the user_data of group web":                {withOwnIP, withReplacingBranch},
		"a sensitive value in user_data":            {withSecret("one"), withSecret("two")},
		"the probes of group web":                   {withProbe(Probe{TCP: 22}), withProbe(Probe{TCP: 23})},
		"the text of a ready, leave or drain block": {withProbe(Probe{SSH: "a"}), withProbe(Probe{SSH: "b"})},
		"the firewall rules of group web": {withRules(), withRules(Rule{Ports: []PortRange{Port(80)},
			From: Anywhere()})},
		"the sources of a firewall rule": {withSource("192.0.2.0/24"),
			withSource("192.0.2.0/25")},
	}
	for input, options := range tests {
		runSubtest(t, input, simulator.Config{}, func(f *fixture) {
			saved := f.mustSave(newSpec(newGroup("web", 1, options[0])), Up{})
			f.assertRejected(newSpec(newGroup("web", 1, options[1])), saved, diag.PlanInputsChanged, "plan, in "+input)
		})
	}
}

func TestSavedPlanConfirmsNoGuessWithoutAccount(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		key := strings.Repeat("k", 40)
		spec := newKeyedSpec(key, newGroup("web", 1, withSecret("hunter2"), withVolume(1)))
		file := f.encodePlan(spec, Up{})
		planned, _ := f.planGoal(spec, Up{})
		accountID := planned.result.Observation().Account.ID
		for _, secret := range []string{"hunter2", key, pki.NewKey("shop", key).Fingerprint(), accountID} {
			f.assertEqual("the file has "+secret, strings.Contains(file, secret), false)
		}
		saved, _ := LoadPlan(strings.NewReader(file))
		err := planner.VerifyInputs(spec, saved.approval, state.Account{ID: "another"})
		f.assertErrorCode(err, diag.PlanInputsChanged, "plan, in the DigitalOcean account")
		for input, digest := range f.mustSave(spec, Up{}).approval.Inputs {
			f.assertEqual("two files have the same digest of "+input, digest == saved.approval.Inputs[input], false)
		}
	})
}

func TestLoadPlanAcceptsReencodedFileAndRejectsEditedFile(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		file := f.encodePlan(newSpec(newGroup("web", 1)), &Up{})
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(file))
		for _, content := range [][]byte{utf16, []byte("\ufeff" + strings.ReplaceAll(file, "\n", "\r\n"))} {
			_, err := LoadPlan(bytes.NewReader(content))
			f.assertEqual("error", err, nil)
		}
		_, err := LoadPlan(strings.NewReader(strings.Replace(file, `"create"`, `"tag"`, 1)))
		f.assertErrorCode(err, diag.InvalidPlanFile, "edited")
		_, err = LoadPlan(strings.NewReader(file[:len(file)/2]))
		f.assertErrorCode(err, diag.InvalidPlanFile, "unexpected EOF")
	})
}
