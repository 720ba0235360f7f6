package orchestrator

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// addRunningDroplet adds a droplet that flotilla has not created, with a reserved IP and a volume of 10 GiB.
func addRunningDroplet(account *simulator.Account, name string, tags ...string) *simulator.Droplet {
	droplet := account.AddDroplet(name, tags...)
	account.AddIP(droplet.Region).DropletID = droplet.ID
	account.AddVolume(name+"-disk", droplet).Size = 10
	return droplet
}

// addRunningCluster adds count droplets named old-INDEX, and returns the goal that imports them into group db.
func (f *fixture) addRunningCluster(count int) Import {
	var goal Import
	f.Edit(func(account *simulator.Account) {
		for i, node := range NodeNames("shop", "db", count) {
			droplet := addRunningDroplet(account, fmt.Sprint("old-", i), "prod")
			goal.Droplets = append(goal.Droplets, DropletImport{Node: node, Droplet: droplet.Name})
		}
	})
	return goal
}

func newImportGoal(node, droplet string) Import {
	return Import{Droplets: []DropletImport{{Node: node, Droplet: droplet}}}
}

func withTags(tags ...string) func(*Group) { return func(group *Group) { group.Tags = tags } }

func TestImportedNodesAreCurrentAndReplacedOnlyByName(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		goal := f.addRunningCluster(2)
		spec := newSpec(newGroup("db", 2, withVolume(10), withLargerSize))
		plan, _ := f.planGoal(spec, goal)
		f.assertChange(plan.Changes[0], api.OpImport, "shop-db-0", api.ReasonRequested, "old-0", "old-0-disk as data")
		f.assertNote(plan.Report, diag.ResourcesImported, "down", "terraform state rm")
		f.assertEqual("planned cost", plan.MonthlyCost, 14)

		result := f.mustRun(spec, goal)
		f.assertEqual("stale reasons", listStaleReasons(result), "[[] []]")
		f.assertEqual("bill", []int{result.Bill.Droplets, result.Bill.IPs, result.Bill.Volumes}, "[2 2 2]")
		f.assertEqual("actions on droplets, IPs and volumes", len(f.Account().Actions), 0)
		f.assertEqual("the original tag", slices.Contains(f.Account().Droplets[0].Tags, "prod"), true)
		for _, unchanged := range []Goal{goal, Up{}, Up{Rollout: true}, Resize{Stale: true}} {
			f.assertNoWrites(spec, unchanged)
		}

		edited := newSpec(newGroup("db", 2, withVolume(10), withLargerSize, withVersion("2")))
		result = f.assertNoWrites(edited, Up{Rollout: true})
		f.assertEqual("stale reasons", listStaleReasons(result), "[[user_data] [user_data]]")
		f.assertNote(result.Report, diag.OnlyCopyOfData, "shop-db-0 is skipped, since it was imported")

		f.mustRun(edited, newReplaceGoal("shop-db-0"))
		account := f.Account()
		replacement := account.FindDropletByName("shop-db-0")
		f.assertEqual("IP", f.findReservedIP("shop-db-0"), account.IPs[0].Address)
		f.assertEqual("volume", account.ListVolumesByDroplet(replacement.ID)[0].Name, "old-0-disk")
		f.assertContains(replacement.UserData, "old-0-disk:/mnt/data", "arrival replacing")
		f.assertNoWrites(edited, Up{})

		f.mustRun(edited, Down{Volumes: DeleteVolumes})
		f.Edit((*simulator.Account).RemoveUnusedTags) // the original tag
		f.assertEmptyAccount()
	})
}

func TestImportInStepsMakesNoNodeStaleAndNoneBootstrap(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		goal := f.addRunningCluster(2)
		spec := newSpec(newGroup("db", 3, withVolume(10)))
		for _, droplet := range goal.Droplets {
			f.mustRun(spec, Import{Droplets: []DropletImport{droplet}})
		}
		f.assertCounts(2, 2)
		f.assertEqual("stale reasons", listStaleReasons(f.mustRun(spec, Up{})), "[[] [] []]")
		f.assertEqual("arrivals", f.listArrivals(), "[old-0  old-1  shop-db-2 joining]")
	})
}

func TestImportedVolumeOutlivesItsDroplet(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1, withVolume(10)))
		f.mustRun(spec, f.addRunningCluster(1))
		f.mustRun(spec, Down{Volumes: KeepVolumes})
		f.Edit((*simulator.Account).RemoveUnusedTags)
		f.mustRun(spec, Up{})
		f.assertEqual("arrivals", f.listArrivals(), "[shop-db-0 replacing]")
		f.assertEqual("attached droplets", f.listAttachedDroplets(), "[shop-db-0 active]")

		// A new volume has another name, by which the running droplet would not find it.
		f.Edit(func(account *simulator.Account) { account.Volumes = nil })
		f.assertEqual("stale reasons", listStaleReasons(f.mustRun(spec, Up{})), "[[volume_names]]")
	})
}

func TestReplaceChecksMountPathOfImportedDroplet(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1, withVolume(10), withPassingProbe))
		f.mustRun(spec, f.addRunningCluster(1))
		f.remoteProbe = func(Droplet) error { return diag.Errorf(diag.MountPathHasData, "/mnt/data has data") }
		f.assertRejected(spec, newReplaceGoal("shop-db-0"), diag.MountPathHasData)
	})
}

func TestImportedBootDiskIsNotTakenForItsVolume(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.Edit(func(account *simulator.Account) { account.AddDroplet("old") })
		spec := newSpec(newGroup("db", 1, withVolume(10)))
		spec.Protect = true
		f.mustRun(spec, newImportGoal("shop-db-0", "old"))
		f.mustRun(spec, Up{})
		f.assertNote(f.mustRun(spec, createSnapshotGoal).Report, diag.SnapshotIncomplete, "may be on its boot disk")
		f.assertRejected(spec, Replace{Nodes: []string{"db"}, Unchecked: true}, diag.OnlyCopyOfData)
	})
}

func TestImportMatchesSeveralVolumes(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		goal := f.addRunningCluster(1)
		f.Edit(func(account *simulator.Account) { account.AddVolume("old-wal", account.Droplets[0]) })
		spec := newSpec(newGroup("db", 1, withVolume(10)))
		f.assertRejected(spec, goal, diag.ImportRejected, "a volume block for each volume")
		spec.Groups[0].Volumes = append(spec.Groups[0].Volumes, Volume{Name: "wal", Size: 1})
		f.assertRejected(spec, goal, diag.ImportRejected, "choose among data, wal")
		goal.Volumes = []VolumeImport{{Block: "wall", Volume: "old-wal"}}
		f.assertRejected(spec, goal, diag.ImportRejected, `no free volume block "wall"`)
		goal.Volumes = []VolumeImport{{Block: "wal", Volume: "old-0-disk"}}
		f.assertRejected(spec, goal, diag.VolumeImmutable, "cannot shrink")
		goal.Volumes = []VolumeImport{{Block: "wal", Volume: "old-wal"}, {Block: "data", Volume: "absent"}}
		f.assertRejected(spec, goal, diag.ResourceNotFound, "absent")
		goal.Volumes = []VolumeImport{{Block: "WAL", Volume: "OLD-WAL"}}
		volumes := f.mustRun(spec, goal).Nodes[0].Volumes
		f.assertEqual("blocks", lists.Map(volumes, func(v VolumeStatus) string { return v.Block + "=" + v.Name }),
			"[data=old-0-disk wal=old-wal]")
	})
}

func TestImportIsRejectedBeforeAnyWrite(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(Spec{Name: "other", Groups: []Group{newGroup("x", 1, withNodeNames("foreign"))}}, Up{})
		f.mustRun(newSpec(newGroup("db", 1)), Up{})
		f.mustRun(newSpec(newGroup("db", 2)), Reserve{})
		f.Edit(func(account *simulator.Account) {
			addRunningDroplet(account, "old")
			account.AddDroplet("remote").Region = "ams3"
			account.AddDroplet("isolated").VPC = "00000000-0000-4000-8000-000000000e00"
			account.AddDroplet("twice")
			account.AddDroplet("twice")
			account.AddDroplet("clone", account.FindDropletByName("shop-db-0").Tags...)
		})
		spec := newSpec(newGroup("db", 3, withVolume(10)), newGroup("web", 1, withoutIP))
		for expected, goal := range map[string]Import{
			"belongs to cluster other":      newImportGoal("shop-db-2", "foreign"),
			"shop-db-0 already has droplet": newImportGoal("shop-db-0", "old"),
			"belongs to another node":       newImportGoal("shop-db-2", "shop-db-0"),
			"is a clone":                    newImportGoal("shop-db-2", "clone"),
			"is in ams3":                    newImportGoal("shop-db-2", "remote"),
			`set vpc = "private-nyc3"`:      newImportGoal("shop-db-2", "isolated"),
			"2 droplets named":              newImportGoal("shop-db-2", "twice"),
			"a node keeps its IP":           newImportGoal("shop-db-1", "old"),
			"group web has none":            newImportGoal("shop-web-0", "old"),
		} {
			f.assertRejected(spec, goal, diag.ImportRejected, expected)
		}
		f.assertRejected(spec, newImportGoal("shop-db-2", "olf"), diag.ResourceNotFound, `"old"`)
		f.assertRejected(spec, newImportGoal("shop-db-9", "old"), diag.UnknownNode)
		f.assertRejected(spec, UndoImport{Nodes: []string{"shop-db-0"}}, diag.ImportRejected, "created by flotilla")
	})
}

func TestImportWithoutSSHIsRejected(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		goal := f.addRunningCluster(1)
		f.remoteProbe = func(Droplet) error { return errors.New("connection timed out") }
		spec := newSpec(newGroup("db", 1, withVolume(10)))
		f.assertRejected(spec, goal, diag.PortsChanged, "cannot be read over SSH", "timed out")
		goal.Unchecked = true
		f.assertNote(f.mustRun(spec, goal).Report, diag.PortsChanged, "cannot be read over SSH")
	})
}

func TestImportNamesOpenedPortsAndUninheritedFirewall(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		goal := f.addRunningCluster(1)
		office := simulator.Targets{Addresses: []string{"192.0.2.0/24"}}
		anywhere := simulator.Targets{Addresses: []string{"0.0.0.0/0"}}
		f.Edit(func(account *simulator.Account) {
			account.Firewalls = append(account.Firewalls, &simulator.Firewall{
				ID: "strict", Name: "strict", DropletIDs: []int{account.Droplets[0].ID},
				Inbound:  []simulator.Rule{{Protocol: "tcp", Ports: "20-30", Sources: office}},
				Outbound: []simulator.Rule{{Protocol: "tcp", Ports: "0", Destinations: anywhere}},
			})
		})
		spec := newSpec(newGroup("db", 1, withVolume(10)))
		f.assertRejected(spec, goal, diag.PortsChanged, "opens icmp, tcp 22 to", "opens outbound icmp, udp 1-65535")

		f.Edit(func(account *simulator.Account) {
			for _, protocol := range []string{"icmp", "udp"} {
				rule := simulator.Rule{Protocol: protocol, Ports: "0", Destinations: anywhere}
				account.Firewalls[0].Outbound = append(account.Firewalls[0].Outbound, rule)
			}
		})
		admin := []netip.Prefix{netip.MustParsePrefix("192.0.2.7/32")}
		withRules(Rule{Ports: []PortRange{Port(22)}, From: admin}, Rule{Protocol: ICMP})(&spec.Groups[0])
		f.assertNote(f.mustRun(spec, goal).Report, diag.FirewallNotInherited, "firewall strict", "old-0")
	})
}

func TestUndoRestoresAccount(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		goal := f.addRunningCluster(2)
		f.Edit(func(account *simulator.Account) { account.Tags = append(account.Tags, &simulator.Tag{Name: "blue"}) })
		before := f.serializeAccount()
		spec := withID(newSpec(newGroup("db", 2, withVolume(10), withTags("prod", "blue"), withFiles("1"))))
		spec.Key = strings.Repeat("0123456789abcdefghijklmnopqrstuv", 2)
		f.mustRun(spec, goal)
		f.mustRun(spec, Up{})
		f.assertFilesCurrent(spec)

		result := f.mustRun(spec, UndoImport{Nodes: []string{"shop-db-1"}})
		f.assertEqual("bill", []int{result.Bill.Droplets, result.Bill.IPs, result.Bill.Volumes}, "[1 1 1]")
		f.assertEqual("tags", f.Account().Droplets[1].Tags, "[prod]")
		f.assertEqual("the IP is a firewall source", f.isFirewallSource(f.Account().IPs[1].Address), false)
		f.mustRun(spec, UndoImport{Nodes: []string{"shop-db-0"}})
		f.assertEqual("account", f.serializeAccount(), before)
	})
}

func TestUndoLeavesClusterItsOwnIP(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.Edit(func(account *simulator.Account) { account.AddDroplet("old") })
		spec := newSpec(newGroup("db", 1))
		f.mustRun(spec, newImportGoal("shop-db-0", "old"))
		f.mustRun(spec, Up{})
		result := f.mustRun(spec, UndoImport{Nodes: []string{"shop-db-0"}})
		f.assertEqual("unassigned IPs", len(result.Bill.IdleIPs), 1)
		f.mustRun(spec, Down{})
		f.assertCounts(1, 0)
	})
}

func TestImportKeepsSharedAndExternalIPs(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		goal := f.addRunningCluster(2)
		f.Edit(func(account *simulator.Account) { account.RemoveIP(account.IPs[0].Address) })
		address := f.Account().IPs[0].Address
		spec := newSpec(newGroup("db", 2, withVolume(10), withSharedIP, withExternalIPs(address)))
		f.mustRun(spec, goal)
		f.assertNoWrites(spec, Up{})
		f.assertRejected(spec, UndoImport{Nodes: []string{"shop-db-1"}}, diag.ImportRejected, "other nodes share")
		f.mustRun(spec, Down{Volumes: DeleteVolumes})
		f.assertCounts(0, 1)
	})
}

func TestKilledImportIsFinishedOrUndone(t *testing.T) {
	skipIfShort(t)
	spec := newSpec(newGroup("db", 2, withVolume(10)))
	undo := UndoImport{Nodes: spec.Groups[0].Nodes}
	for _, name := range []string{"import import", "import undo", "undo import", "undo undo"} {
		for writeNumber, isKilled := 1, true; isKilled && !t.Failed(); writeNumber++ {
			runSubtest(t, fmt.Sprint(name, "/", writeNumber), simulator.Config{}, func(f *fixture) {
				goals := map[string]Goal{"import": f.addRunningCluster(2), "undo": undo}
				before := f.serializeAccount()
				killed, next, _ := strings.Cut(name, " ")
				if killed == "undo" {
					f.mustRun(spec, goals["import"])
				}
				isKilled = f.stopAtWrite(spec, goals[killed], writeNumber, killedLocally)
				time.Sleep(time.Minute)
				f.assertImportIsAtomic(spec)
				f.mustRun(spec, goals[next])
				if next == "import" {
					f.assertEqual("stale reasons", listStaleReasons(f.assertNoWrites(spec, Up{})), "[[] []]")
					f.mustRun(spec, undo)
				} else {
					f.mustRun(spec, Down{}) // the killed run may have left only the cluster's project and tags
				}
				f.assertEqual("account", f.serializeAccount(), before)
			})
		}
	}
}

// assertImportIsAtomic asserts that no firewall separates the droplets, and that no up sees only some of them.
func (f *fixture) assertImportIsAtomic(spec Spec) {
	account := f.Account()
	hasGroupFirewall := slices.ContainsFunc(account.Droplets, func(droplet *simulator.Droplet) bool {
		return hasFirewall(account, droplet)
	})
	for _, droplet := range account.Droplets {
		isAllowed := !hasGroupFirewall || slices.Contains(droplet.Tags, "flotilla:shop")
		f.assertEqual(droplet.Name+" can reach its peers", isAllowed, true)
	}
	if plan, err := f.planGoal(spec, Up{}); err == nil {
		f.assertEqual("an up sees all droplets or none", plan.Bill.Droplets%len(account.Droplets), 0)
	}
}

func TestSavedImportIsApplied(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2, withVolume(10)))
		saved, err := f.savePlan(spec, f.addRunningCluster(2))
		f.assertEqual("error", err, nil)
		renameVolume := func(name string) {
			f.Edit(func(account *simulator.Account) {
				account.Volumes[0].Name = name
			})
		}
		renameVolume("unreviewed")
		f.assertRejected(spec, saved, diag.PlanChanged, "volume.label")
		renameVolume("old-0-disk")
		f.killAtWrite(spec, saved, "POST /v2/firewalls", 1)
		f.assertEqual("droplets", f.mustRun(spec, saved).Bill.Droplets, 2)
		f.assertNoWrites(spec, saved)
	})
}

func TestImageIsFoundByName(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		const name = "Base image (2027/01?)"
		var id int
		f.Edit(func(account *simulator.Account) {
			id = account.AddImage(name).ID
			account.AddImage("packer-base")
			account.AddImage("packer-base")
		})
		newImageSpec := func(image string) Spec {
			return newSpec(newGroup("db", 1, func(group *Group) { group.Image = image }))
		}
		f.assertRejected(newImageSpec("packer-base"), Up{}, diag.AmbiguousImage, "2 images named", fmt.Sprint(id+1))
		f.assertRejected(newImageSpec("packer-bass"), Up{}, diag.ResourceNotFound, "packer-base")
		f.mustRun(newImageSpec(strings.ToUpper(name)), Up{})
		f.assertEqual("image", f.Account().Droplets[0].Image, id)
		f.assertEqual("stale reasons", listStaleReasons(f.assertNoWrites(newImageSpec(name), Up{})), "[[]]")
	})
}
