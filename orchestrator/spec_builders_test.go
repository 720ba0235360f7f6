package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

func newSpec(groups ...Group) Spec { return Spec{Name: "shop", Groups: groups} }

func newKeyedSpec(key string, groups ...Group) Spec {
	return Spec{Name: "shop", Key: key, Groups: groups}
}

// withID returns spec with an id, which a cluster needs for its only group to be renamed.
func withID(spec Spec) Spec {
	spec.ID = "ours"
	return spec
}

func newGroup(name string, count int, options ...func(*Group)) Group {
	group := Group{
		Name: name, Nodes: NodeNames("shop", name, count), UserData: renderAllInputs("1"),
		Settings: Settings{Region: "nyc3", Size: "s-1vcpu-1gb", Image: "ubuntu-24-04-x64"},
	}
	for _, applyOption := range options {
		applyOption(&group)
	}
	return group
}

func withOwnIP(*Group) {}

func withoutIP(group *Group) { group.ReservedIP = NoIP }

func withSharedIP(group *Group) { group.ReservedIP = SharedIP }

// ipModeOptions has the group option for each IP mode, by subtest name.
var ipModeOptions = map[string]func(*Group){"own IP": withOwnIP, "no IP": withoutIP, "shared IP": withSharedIP}

// storageOptions has the options for a group without and with a volume, by subtest name.
var storageOptions = map[string]func(*Group){"no volume": func(*Group) {}, "volume": withVolume(10)}

func withVersion(version string) func(*Group) {
	return func(group *Group) { group.UserData = renderAllInputs(version) }
}

func withUsesDroplets(name string) func(*Group) {
	return func(group *Group) { group.UsesDroplets = []string{name} }
}

func withNodeNames(names ...string) func(*Group) { return func(group *Group) { group.Nodes = names } }

func withStateless(group *Group) { group.Stateless = true }

func withVolume(size int) func(*Group) {
	return func(group *Group) { group.Volumes = []Volume{{Name: "data", Size: size}} }
}

func withLargerSize(group *Group) { group.Size = "s-1vcpu-2gb" }

func withExternalIPs(ips ...string) func(*Group) {
	return func(group *Group) { group.IPs = lists.Map(ips, netip.MustParseAddr) }
}

func withRules(rules ...Rule) func(*Group) {
	return func(group *Group) { group.Allow = func(*Cluster) ([]Rule, error) { return rules, nil } }
}

func withReadyProbe(check func(Self) error) func(*Group) {
	return func(group *Group) {
		group.Ready = func(self Self, _ *Cluster) (Probe, error) {
			return Probe{Func: func(context.Context) error { return check(self) }}, nil
		}
	}
}

func withPassingProbe(group *Group) { withReadyProbe(func(Self) error { return nil })(group) }

// withVersionProbe gives group a ready probe that fails on droplets whose user_data has version "broken".
func (f *fixture) withVersionProbe(group *Group) {
	withReadyProbe(func(self Self) (err error) {
		f.Edit(func(account *simulator.Account) {
			droplet := account.Droplet(self.Droplet.ID)
			if droplet == nil || parseUserData(droplet)["version"] == "broken" {
				err = errors.New("crashed")
			}
		})
		return err
	})(group)
}

func newReplaceGoal(names ...string) Replace { return Replace{Nodes: names, Timeout: 5 * time.Minute} }

// renderAllInputs returns a user_data function that writes every template input, for parseUserData to read.
func renderAllInputs(version string) func(Self, *Cluster) (cloudinit.UserData, error) {
	return func(self Self, cluster *Cluster) (cloudinit.UserData, error) {
		text := fmt.Appendf(nil, "#!/bin/sh\n#= arrival %s\n#= version %s\n", self.Arrival, version)
		for _, node := range cluster.Nodes {
			if node.IP.IsValid() {
				text = fmt.Appendf(text, "#= ip/%s %s\n", node.Name, node.IP)
			}
		}
		for _, groupName := range lists.SortedKeys(cluster.Droplets) {
			for _, droplet := range cluster.Droplets[groupName] {
				text = fmt.Appendf(text, "#= private/%s %s\n#= public/%[1]s %[3]s\n", droplet.Name, droplet.PrivateIP,
					droplet.PublicIP)
			}
		}
		return cloudinit.Text(string(text)), nil
	}
}

var userDataInputPattern = regexp.MustCompile(`#= (\S+) (\S+)`)

func parseUserData(droplet *simulator.Droplet) map[string]string {
	inputs := map[string]string{}
	for _, match := range userDataInputPattern.FindAllStringSubmatch(droplet.UserData, -1) {
		inputs[match[1]] = match[2]
	}
	return inputs
}
