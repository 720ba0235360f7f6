package orchestrator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// serializeAccount returns the account's resources as normalized JSON, for comparisons.
func (f *fixture) serializeAccount() string {
	account := f.Account()
	data, err := json.Marshal([]any{
		account.Droplets, account.IPs, account.Projects, account.Firewalls, account.Tags, account.Volumes,
		account.Snapshots,
	})
	if err != nil {
		f.t.Fatalf("%v", err)
	}
	return fullUntilPattern.ReplaceAllString(strings.ReplaceAll(string(data), "null", "[]"), "")
}

var fullUntilPattern = regexp.MustCompile(`,"full_until":"[^"]*"`)

// findReservedIP returns the reserved IP that is assigned to the oldest droplet called name, or "".
func (f *fixture) findReservedIP(name string) string {
	f.t.Helper()
	account := f.Account()
	droplet := account.FindDropletByName(name)
	if droplet == nil {
		f.t.Fatalf("droplet %s does not exist", name)
	} else if ip := account.FindIPByDroplet(droplet.ID); ip != nil {
		return ip.Address
	}
	return ""
}

// listArrivals returns "NAME ARRIVAL" for each droplet, sorted, with the arrival from its user_data.
func (f *fixture) listArrivals() []string {
	return slices.Sorted(slices.Values(lists.Map(f.Account().Droplets, func(droplet *simulator.Droplet) string {
		return droplet.Name + " " + parseUserData(droplet)["arrival"]
	})))
}

func filterByName(droplets []*simulator.Droplet, name string) []*simulator.Droplet {
	return lists.Filter(droplets, func(candidate *simulator.Droplet) bool { return candidate.Name == name })
}

func (f *fixture) listDropletIDs() []int {
	return lists.Map(f.Account().Droplets, func(droplet *simulator.Droplet) int { return droplet.ID })
}

const deletingTag = "flotilla:shop:v1:deleting"

// listAttachedDroplets returns "NAME STATUS" of each volume's droplet, sorted.
func (f *fixture) listAttachedDroplets() (descriptions []string) {
	account := f.Account()
	for _, volume := range account.Volumes {
		droplet := cmp.Or(account.Droplet(volume.DropletID), &simulator.Droplet{Name: "unattached"})
		descriptions = append(descriptions, strings.TrimSpace(droplet.Name+" "+droplet.Status))
	}
	return slices.Sorted(slices.Values(descriptions))
}

// describeNode returns "VERSION STATUS [ip] [volume]" for each droplet of the node, oldest first.
func (f *fixture) describeNode(name string) string {
	account := f.Account()
	var descriptions []string
	for _, droplet := range filterByName(account.Droplets, name) {
		description := "v" + parseUserData(droplet)["version"] + " " + droplet.Status
		if account.FindIPByDroplet(droplet.ID) != nil {
			description += " ip"
		}
		descriptions = append(descriptions,
			description+strings.Repeat(" volume", len(account.ListVolumesByDroplet(droplet.ID))))
	}
	return strings.Join(descriptions, ", ")
}

// setDropletStatus sets the status of the node's oldest droplet.
func (f *fixture) setDropletStatus(name, status string) {
	f.Edit(func(account *simulator.Account) { account.FindDropletByName(name).Status = status })
}

func (f *fixture) deleteOldestDroplet(name string) {
	f.Edit(func(account *simulator.Account) { account.RemoveDroplet(account.FindDropletByName(name).ID) })
	time.Sleep(time.Minute)
}

// addUnownedResources adds count droplets, count IPs and a project, with names and tags like the cluster's.
func addUnownedResources(account *simulator.Account, count int) {
	for i := range count {
		droplet := account.AddDroplet(fmt.Sprint("shop-web-", i), "shop", "web")
		ip := account.AddIP("nyc3")
		if i%2 == 0 {
			ip.DropletID = droplet.ID
		}
	}
	account.AddProject("shop", "")
}

// isPortAllowed reports whether a firewall of droplet dropletName allows inbound TCP from address to port.
func isPortAllowed(account *simulator.Account, dropletName, address string, port int) bool {
	for _, firewall := range account.Firewalls {
		if !slices.Contains(account.FindDropletByName(dropletName).Tags, firewall.Tags[0]) {
			continue
		}
		for _, rule := range firewall.Inbound {
			first, last, _ := strings.Cut(rule.Ports, "-")
			hasPort := parseIntOrZero(first) <= port && port <= max(parseIntOrZero(first), parseIntOrZero(last))
			if rule.Protocol == "tcp" && rule.Action != "deny" && hasPort && hasSourceAddress(rule, address) {
				return true
			}
		}
	}
	return false
}

func hasSourceAddress(rule simulator.Rule, address string) bool {
	return slices.ContainsFunc(rule.Sources.Addresses, func(source string) bool {
		if source == address {
			return true
		}
		prefix, err := netip.ParsePrefix(source)
		return err == nil && prefix.Contains(netip.MustParseAddr(address))
	})
}
