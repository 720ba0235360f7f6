package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator/internal/probe"
)

func TestUpRendersAllAddressesIntoUserData(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("web", 2, withUsesDroplets("db")), newGroup("db", 1, withoutIP))
		result := f.mustRun(spec, Up{})
		f.assertCounts(3, 2)
		account := f.Account()
		for _, name := range []string{"shop-web-0", "shop-web-1"} {
			f.assertEqual(name, parseUserData(account.FindDropletByName(name)), map[string]string{
				"arrival": "founding", "version": "1", "ip/shop-web-0": f.findReservedIP("shop-web-0"),
				"ip/shop-web-1":     f.findReservedIP("shop-web-1"),
				"private/shop-db-0": account.FindDropletByName("shop-db-0").PrivateIP,
				"public/shop-db-0":  account.FindDropletByName("shop-db-0").PublicIP,
			})
		}
		f.assertEqual("states", lists.Map(result.Nodes, func(node NodeStatus) State { return node.State }),
			"[assigned assigned active]")
		f.assertEqual("own address", result.Nodes[0].Droplet.PublicIP, account.FindDropletByName("shop-web-0").PublicIP)
		f.assertEqual("bill", result.Bill.Monthly, 18)
		f.assertNoWrites(spec, Up{})
		f.mustRun(spec, Down{})
		f.assertEmptyAccount()
		f.assertNoWrites(spec, Down{})
	})
}

func TestSlowBootDoesNotBlockOtherNodes(t *testing.T) {
	config := simulator.Config{BootDurations: map[string]time.Duration{"shop-web-0": time.Hour}}
	runWithSimulator(t, config, func(f *fixture) {
		f.timeout = 2 * time.Minute
		result, err := f.runGoal(newSpec(newGroup("web", 3)), Up{})
		f.assertErrorCode(err, diag.Timeout, "shop-web-0: while booting")
		f.assertEqual("states", lists.Map(result.Nodes, func(node NodeStatus) State { return node.State }),
			"[creating assigned assigned]")
		f.assertEqual("unassigned IPs", result.Bill.IdleIPs, []netip.Addr{result.Nodes[0].IP})
	})
}

// failCreates returns an interceptor that fails each create request for node name while *isEnabled is true.
func failCreates(name string, isEnabled *bool) func(*http.Request) simulator.Fault {
	return func(request *http.Request) simulator.Fault {
		if isPostTo(request, "/v2/droplets") && strings.Contains(peekBody(request), `"name":"`+name) && *isEnabled {
			return simulator.ErrorBefore
		}
		return ""
	}
}

func TestCreateFailureBlocksOnlyDependentNodes(t *testing.T) {
	isFailing := true
	runWithSimulator(t, simulator.Config{Intercept: failCreates("shop-db-0", &isFailing)}, func(f *fixture) {
		spec := newSpec(newGroup("db", 2), newGroup("web", 1, withUsesDroplets("db")), newGroup("cache", 1))
		result, err := f.runGoal(spec, Up{})
		f.assertErrorCode(err, diag.APIError, "shop-db-0: while creating", "500")
		f.assertErrorCode(err, diag.DependencyFailed, "shop-web-0: while waiting", "shop-db-0")
		f.assertEqual("states", lists.Map(result.Nodes, func(node NodeStatus) State { return node.State }),
			"[missing assigned missing assigned]")
		isFailing = false
		f.mustRun(spec, Up{})
		f.assertCounts(4, 4)
		f.assertEqual("arrivals", f.listArrivals(),
			"[shop-cache-0 founding shop-db-0 founding shop-db-1 founding shop-web-0 founding]")
	})
}

func TestDependsOnWaitsForReadyProbe(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		readyAt := time.Now().Add(5 * time.Minute)
		result := f.mustRun(newSpec(
			newGroup("web", 1, func(group *Group) { group.DependsOn = []string{"db"} }),
			newGroup("db", 1, withReadyProbe(func(Self) error {
				if time.Now().Before(readyAt) {
					return errors.New("starting")
				}
				return nil
			}))), Up{})
		f.assertEqual("web was created first", f.Account().FindDropletByName("shop-web-0").CreatedAt.Before(readyAt),
			false)
		f.assertEqual("state", result.Nodes[1].State, StateReady)
	})
}

func TestTimeoutErrorIncludesLastProbeResults(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.timeout = 3 * time.Minute
		_, err := f.runGoal(newSpec(newGroup("db", 2,
			withReadyProbe(func(self Self) error { return fmt.Errorf("no quorum at %d", self.Index) }))), Up{})
		f.assertErrorCode(err, diag.ProbeFailed, "shop-db-0: while probing", "no quorum at 0", "no quorum at 1",
			diag.SuggestLogs("shop-db-1").String())
	})
}

func TestUpUsesIPsFromReserve(t *testing.T) {
	runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{simulator.ListingLag}}, func(f *fixture) {
		plan, _ := f.planGoal(newSpec(newGroup("web", 2)), Up{})
		f.assertEqual("placeholder", plan.Nodes[1].Node, "{shop-web-1 web 1 nyc3 192.0.2.2 true}")
		f.assertEqual("writes", f.Stats().Writes, 0)

		reserved := f.mustRun(newSpec(newGroup("web", 2)), Reserve{})
		f.assertCounts(0, 2)
		f.assertEqual("cost", reserved.Bill.Monthly, 10)
		f.assertNoWrites(newSpec(newGroup("web", 2)), Reserve{})
		f.mustRun(newSpec(newGroup("api", 2), newGroup("web", 3)), Up{})
		for _, node := range reserved.Nodes {
			f.assertEqual(node.Name, f.findReservedIP(node.Name), node.IP)
		}
		f.assertEqual("a node added before any was created",
			parseUserData(f.Account().FindDropletByName("shop-web-2"))["arrival"],
			Founding)
	})
}

func TestReserveAllowsMissingInput(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		newFailingSpec := func(err error) Spec {
			return newSpec(newGroup("web", 1, func(group *Group) {
				group.UserData = func(Self, *Cluster) (cloudinit.UserData, error) { return nil, err }
			}))
		}
		f.assertRejected(newFailingSpec(errors.New("a typo")), Reserve{}, diag.Unknown, "a typo")
		f.mustRun(newFailingSpec(ErrInputMissing), Reserve{})
		f.assertCounts(0, 1)
	})
}

func TestUpAndDownLeaveUnownedResourcesUnchanged(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.Edit(func(account *simulator.Account) { addUnownedResources(account, 250) })
		// has the same node names as cluster shop
		f.mustRun(Spec{Name: "shop-eu", Groups: []Group{newGroup("web", 2)}}, Up{})
		before := f.serializeAccount()
		f.mustRun(newSpec(newGroup("web", 3)), Up{})
		f.assertCounts(255, 255)
		f.mustRun(newSpec(), Down{})
		f.assertEqual("the account", f.serializeAccount(), before)
	})
}

func TestDownKeepsUserCreatedResources(t *testing.T) {
	for name, isInClusterProject := range map[string]bool{
		"in the default project": false, "in the cluster's project": true,
	} {
		t.Run(name, func(t *testing.T) {
			runWithSimulator(t, simulator.Config{}, func(f *fixture) {
				f.mustRun(newSpec(newGroup("web", 1), newGroup("db", 1, withoutIP)), Up{})
				var unownedIP string
				f.Edit(func(account *simulator.Account) {
					ip := account.AddIP("nyc3")
					unownedIP = ip.Address
					ip.DropletID = account.FindDropletByName("shop-db-0").ID
					if isInClusterProject {
						ip.Project = account.Projects[1].ID
					}
					account.AddDroplet("monitor", "flotilla:shop")
					account.AddDroplet("copy", account.FindDropletByName("shop-web-0").Tags[:2]...)
				})
				result := f.mustRun(newSpec(), Down{})
				f.assertCounts(2, 1)
				f.assertNote(result.Report, diag.ResourceKept, unownedIP+" is not released")
				f.assertEqual("the monitor's tags", f.Account().FindDropletByName("monitor").Tags, "[flotilla:shop]")
				f.assertNoWrites(newSpec(), Down{})
			})
		})
	}
}

func TestCloneIsNotDeletedAsDuplicate(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("web", 1))
		f.mustRun(spec, Up{})
		f.Edit(func(account *simulator.Account) {
			account.AddDroplet("copy", account.FindDropletByName("shop-web-0").Tags...)
		})
		f.assertNoWrites(spec, Up{})
		f.mustRun(spec, Down{})
		f.assertCounts(1, 0)
		f.assertNoWrites(spec, Down{})
	})
}

func TestUpRejectsNameCollisionWithUnownedResource(t *testing.T) {
	for name, addResource := range map[string]func(*simulator.Account){
		`project "flotilla.shop"`: func(account *simulator.Account) {
			account.AddProject("flotilla.shop", "unowned")
		},
		`project "flotilla.shop.lock"`: func(account *simulator.Account) {
			account.AddProject("flotilla.shop.lock", "unowned")
		},
		`firewall "flotilla.shop.web"`: func(account *simulator.Account) {
			account.Firewalls = append(account.Firewalls, &simulator.Firewall{ID: "1", Name: "flotilla.shop.web"})
		},
	} {
		runSubtest(t, name, simulator.Config{}, func(f *fixture) {
			f.Edit(addResource)
			f.assertRejected(newSpec(newGroup("web", 1)), Up{}, diag.NameTaken, name, "rename it")
			f.assertNoWrites(newSpec(), Down{})
		})
	}
}

func TestUpRejectsInvalidSpecBeforeFirstWrite(t *testing.T) {
	tests := map[string]struct {
		option   func(*Group)
		code     diag.Code
		expected []string
	}{
		"region": {
			func(group *Group) { group.Region = "ncy3" },
			diag.ResourceNotFound, []string{`region "ncy3"`, `"nyc3"`},
		},
		"unavailable region": {
			func(group *Group) { group.Region = "sfo1" },
			diag.ResourceUnavailable, []string{"region sfo1"},
		},
		"size": {
			func(group *Group) { group.Size = "s-1cpu-1gb" },
			diag.ResourceNotFound, []string{`"s-1vcpu-1gb"`},
		},
		"size region": {
			func(group *Group) { group.Size = "s-1vcpu-512mb-10gb" },
			diag.ResourceUnavailable, []string{"not offered in nyc3", "ams3"},
		},
		"image": {
			func(group *Group) { group.Image = "ubuntu-2404-x64" },
			diag.ResourceNotFound, []string{`"ubuntu-24-04-x64"`},
		},
		"image region": {
			func(group *Group) {
				group.Image = "900"
				group.Region = "ams3"
			},
			diag.ResourceUnavailable, []string{"image 900 is not in ams3"},
		},
		"image too large": {
			func(group *Group) { group.Image = "900" },
			diag.ResourceUnavailable, []string{"50 GB"},
		},
		"key": {
			func(group *Group) { group.SSHKeys = []string{"lapotp"} },
			diag.ResourceNotFound, []string{`"laptop"`},
		},
		"vpc": {
			func(group *Group) { group.VPC = "privat-nyc3" },
			diag.ResourceNotFound, []string{`"private-nyc3"`},
		},
		"vpc region": {
			func(group *Group) { group.VPC = "default-ams3" },
			diag.ResourceUnavailable, []string{"is in ams3, not in nyc3"},
		},
		"project": {
			func(group *Group) { group.Project = "defaul" },
			diag.ResourceNotFound, []string{`"default"`},
		},
		"node name": {
			withNodeNames("web_1"),
			diag.InvalidSpec, []string{`"web_1"`, "droplet name"},
		},
		"colliding names": {
			withNodeNames("a", "A"),
			diag.InvalidSpec, []string{`"A" is also used`},
		},
		"tag": {
			func(group *Group) { group.Tags = []string{"v1.2"} },
			diag.InvalidSpec, []string{`"v1.2"`, "tag"},
		},
		"reserved tag": {
			func(group *Group) { group.Tags = []string{"Flotilla:other"} },
			diag.InvalidSpec, []string{`"Flotilla:other"`, "tag"},
		},
		"own droplets": {
			withUsesDroplets("web"),
			diag.DependencyCycle, []string{"web uses droplet.web", "self.ip"},
		},
		"too many nodes": {
			withNodeNames(NodeNames("shop", "web", 1001)...),
			diag.InvalidSpec, []string{"1001 nodes", "limit is 1000"},
		},
		"multiple errors": {
			func(group *Group) {
				group.Size = "x"
				group.Image = "y"
			},
			diag.ResourceNotFound, []string{`size "x"`, `image "y"`},
		},
		"user_data": {
			func(group *Group) {
				group.UserData = func(Self, *Cluster) (cloudinit.UserData, error) {
					return cloudinit.Text("runcmd: []"), nil
				}
			},
			diag.InvalidUserData, []string{"shop-web-0, shop-web-1: user_data, line 1: no header"},
		},
		"blocked probe": {
			func(group *Group) { group.Ready = func(Self, *Cluster) (Probe, error) { return Probe{TCP: 2379}, nil } },
			diag.ProbeBlocked, []string{"port 2379", "allow { ports = [2379] }"},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			runWithSimulator(t, simulator.Config{}, func(f *fixture) {
				f.assertRejected(newSpec(newGroup("web", 2, test.option)), Up{}, test.code, test.expected...)
			})
		})
	}
}

func TestUserDataSizeCheckUsesMaxLengthAddresses(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		// This user_data would fit with 192.0.2.1. It is not in a cloud-init format, so it cannot be compressed.
		f.assertRejected(newSpec(newGroup("web", 1, func(group *Group) {
			group.Boot.Disabled = true
			group.UserData = func(self Self, _ *Cluster) (cloudinit.UserData, error) {
				return cloudinit.Text(strings.Repeat(self.IP.String()+" ", 5000)), nil
			}
		})), Up{}, diag.UserDataTooLarge, "64 KiB", "80000 bytes")
	})
}

func TestSSHKeysDefaultToLocalKeys(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.Edit(func(account *simulator.Account) { account.AddKey("colleague", "ssh-ed25519 Y29sbGVhZ3Vl") })
		spec := newSpec(newGroup("web", 1))
		withoutKeys := f.newOrchestrator(f)
		withoutKeys.config.PublicKeys = nil
		_, err := withoutKeys.Run(context.Background(), spec, Up{})
		f.assertErrorCode(err, diag.NoSSHKey, "[laptop, colleague]", "/account/security")

		f.mustRun(spec, Up{})
		f.assertEqual("keys", f.Account().Droplets[0].SSHKeys, "[laptop]")
		result, err := withoutKeys.Run(context.Background(), spec, Up{})
		f.assertEqual("with nothing to create", []any{err, result.Changed, result.Nodes[0].Stale}, "[<nil> false []]")
	})
}

func TestUpChecksQuotas(t *testing.T) {
	runSubtest(t, "limits reported", simulator.Config{DropletLimit: 4, IPLimit: 3}, func(f *fixture) {
		f.Edit(func(account *simulator.Account) {
			account.AddDroplet("trainer").Size = "gpu-h100x1-80gb"
			account.AddIP("ams3")
		})
		f.assertRejected(newSpec(newGroup("web", 5)), Up{}, diag.QuotaExceeded, "droplets is 2 short",
			"reserved IPs is 3 short", "limit to 6")
		f.mustRun(newSpec(newGroup("web", 2), newGroup("db", 1, withoutIP)), Up{})
	})
	config := simulator.Config{Faults: []simulator.Fault{simulator.NoLimitFields}}
	runSubtest(t, "limits omitted", config, func(f *fixture) {
		f.mustRun(newSpec(newGroup("web", 2)), Up{})
		f.assertCounts(2, 2)
	})
}

func TestUpReconcilesFirewallsWithSpec(t *testing.T) {
	var f *fixture
	firewallsAtCreate := map[int]bool{}
	countFirewalls := func(request *http.Request) simulator.Fault {
		if isPostTo(request, "/v2/droplets") {
			count := len(f.Account().Firewalls)
			f.mu.Lock()
			defer f.mu.Unlock()
			firewallsAtCreate[count] = true
		}
		return ""
	}
	runWithSimulator(t, simulator.Config{Intercept: countFirewalls}, func(current *fixture) {
		f = current
		const externalIP = "192.0.2.200"
		const officeIP = "192.0.2.9"
		db := newGroup("db", 1, withRules(Rule{
			Ports: []PortRange{Port(22)}, From: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/28")},
		}))
		newWebGroup := func(count int) Group {
			return newGroup("web", count, withRules(Rule{
				Ports: []PortRange{Port(443), {First: 8000, Last: 8099}}, From: Anywhere(),
			}))
		}
		f.mustRun(newSpec(db, newWebGroup(1)), Up{})
		f.assertEqual("firewalls when droplets were created", firewallsAtCreate, map[int]bool{2: true})
		account := f.Account()
		for port, expected := range map[int]bool{22: true, 443: true, 8050: true, 3306: false} {
			isAllowed := isPortAllowed(account, "shop-web-0", externalIP, port)
			f.assertEqual(fmt.Sprint("web from an external address on port ", port), isAllowed, expected)
		}
		f.assertEqual("SSH to db", []bool{
			isPortAllowed(account, "shop-db-0", externalIP, 22), isPortAllowed(account, "shop-db-0", officeIP, 22),
		},
			"[false true]")
		f.assertEqual("by tag", account.Firewalls[0].Inbound[0].Sources.Tags, "[flotilla:shop]")
		f.assertEqual("outbound", len(account.Firewalls[0].Outbound), 3)

		f.mustRun(newSpec(db, newWebGroup(2)), Up{})
		addedIP := f.findReservedIP("shop-web-1")
		f.assertEqual("a new peer", isPortAllowed(f.Account(), "shop-db-0", addedIP, 3306), true)
		f.mustRun(newSpec(db), Up{})
		f.assertEqual("a group removed from the spec", isPortAllowed(f.Account(), "shop-web-0", externalIP, 443), true)
		f.mustRun(newSpec(db), Up{Prune: true})
		f.assertEqual("a released IP", isPortAllowed(f.Account(), "shop-db-0", addedIP, 3306), false)
		f.assertEqual("firewalls", len(f.Account().Firewalls), 1)

		db.NoFirewall = true
		f.mustRun(newSpec(db), Up{})
		f.assertEqual("firewalls", len(f.Account().Firewalls), 0)

		var portRanges []PortRange
		for port := range 50 {
			portRanges = append(portRanges, Port(1000+port))
		}
		f.assertRejected(newSpec(newGroup("db", 1, withRules(Rule{Ports: portRanges, From: Anywhere()}))), Up{},
			diag.InvalidFirewallRule, "58 rules", "allows 50")
	})
}

func TestUpOf1000NodesStaysWithinRateLimits(t *testing.T) {
	skipIfShort(t)
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		f.mustRun(newSpec(newGroup("web", 1000, func(group *Group) { group.UserData = nil })), Up{})
		f.assertCounts(1000, 1000)
		if stats := f.Stats(); stats.Requests > 5000 || stats.Throttled > 0 {
			t.Errorf("expected at most 5000 requests and none throttled, got %+v", stats)
		}
		f.assertEqual("the last peer", isPortAllowed(f.Account(), "shop-web-0", f.findReservedIP("shop-web-999"), 2380),
			true)
	})
}

func TestUpRequestCountIsBounded(t *testing.T) {
	for _, nodeCount := range []int{3, 25, 50, 100} {
		runSubtest(t, fmt.Sprint(nodeCount, " nodes"), simulator.Config{}, func(f *fixture) {
			spec := newSpec(newGroup("web", nodeCount))
			spec.ID = "k3v9x2m7q4w8"
			startTime := time.Now()
			f.mustRun(spec, Up{})
			upStats := f.Stats()
			// A create that the rate limiter defers to the second minute would add a full boot time.
			if upStats.Requests > 3*nodeCount+100 || upStats.Throttled > 0 || time.Since(startTime) > 80*time.Second {
				f.t.Fatalf("up of %d nodes exceeded its request or time limit: %+v in %v", nodeCount, upStats,
					time.Since(startTime))
			}
			time.Sleep(time.Minute)
			f.mustRun(spec, Up{})
			f.assertEqual("request count of a no-op run", f.Stats().Requests-upStats.Requests, 8)
		})
	}
}

func TestRateLimiterPrioritizesAssignsOverPolls(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		assignedCount := make(chan int, 1)
		time.AfterFunc(time.Minute, func() {
			assignedCount <- len(lists.Filter(f.Account().IPs, func(ip *simulator.IP) bool {
				return ip.DropletID != 0 || ip.Pending != nil
			}))
		})
		f.mustRun(newSpec(newGroup("db", 50, withVolume(10))), Up{})
		f.assertEqual("assigns sent in the first minute", <-assignedCount, 50)
	})
}

func TestBillExcludesIPReleasedBeforeFirstListing(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		time.AfterFunc(15*time.Second, func() {
			f.Edit(func(account *simulator.Account) { account.RemoveIP(account.IPs[0].Address) })
		})
		f.timeout = 2 * time.Minute
		result, err := f.runGoal(newSpec(newGroup("db", 2)), Up{})
		f.assertErrorCode(err, diag.IPReleased)
		f.assertEqual("IPs on the bill", result.Bill.IPs, 1)
	})
}

func TestRejectedSSHKeyIsReportedWithinOneMinute(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		var firstProbeTime, lastProbeTime time.Time
		f.remoteProbe = func(Droplet) error {
			firstProbeTime = cmp.Or(firstProbeTime, time.Now())
			lastProbeTime = time.Now()
			return probe.ErrKeyRejected
		}
		_, err := f.runGoal(newSpec(newGroup("db", 1, func(group *Group) {
			group.Ready = func(Self, *Cluster) (Probe, error) { return Probe{SSH: "true", Sensitive: true}, nil }
		})), Up{})
		f.assertErrorCode(err, diag.SSHKeyRejected, "ssh-agent")
		f.assertEqual("within a minute", lastProbeTime.Sub(firstProbeTime) < time.Minute, true)
	})
}

func TestNewDropletsInheritSSHKeys(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		const colleagueKey = "ssh-ed25519 Y29sbGVhZ3Vl"
		f.Edit(func(account *simulator.Account) {
			account.AddKey("colleague", colleagueKey)
			account.AddKey("gate", "ssh-ed25519 Z2F0ZQ==")
		})
		spec := newSpec(newGroup("web", 1), newGroup("bastion", 1, func(group *Group) {
			group.SSHKeys = []string{"gate"}
		}))
		f.mustRun(spec, Up{})
		secondUser := f.newOrchestrator(f)
		secondUser.config.PublicKeys = []string{colleagueKey}
		runAndListKeys := func(goal Goal) [][]string {
			_, err := secondUser.Run(context.Background(), spec, goal)
			f.assertEqual("error", err, nil)
			return [][]string{
				f.Account().FindDropletByName("shop-web-0").SSHKeys,
				f.Account().FindDropletByName("shop-bastion-0").SSHKeys,
			}
		}
		replaceAll := Replace{Nodes: []string{"shop-web-0", "shop-bastion-0"}}
		f.assertEqual("replaced", runAndListKeys(replaceAll), "[[laptop colleague] [gate]]")
		f.Edit(func(account *simulator.Account) { account.RemoveDroplet(account.FindDropletByName("shop-web-0").ID) })
		f.assertEqual("created again", runAndListKeys(Up{}), "[[laptop colleague] [gate]]")
		f.Edit(func(account *simulator.Account) { account.Keys = account.Keys[1:] })
		f.assertEqual("after a key is deleted from the account", runAndListKeys(replaceAll), "[[colleague] [gate]]")
	})
}

func TestUpWaitsForUploadedSSHKey(t *testing.T) {
	config := simulator.Config{
		Faults:    []simulator.Fault{simulator.NewKeyRefused},
		Intercept: injectFaultOnce("/v2/account/keys", simulator.ErrorAfter),
	}
	runWithSimulator(t, config, func(f *fixture) {
		const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB ops\r\n"
		withKey := func(group *Group) { group.SSHKeys = []string{key} }
		f.mustRun(newSpec(newGroup("a", 2, withKey), newGroup("b", 1, withKey)), Up{})
		f.assertEqual("keys", []any{len(f.Account().Keys), f.Account().FindDropletByName("shop-b-0").SSHKeys},
			"[2 [ops]]")
	})
}
