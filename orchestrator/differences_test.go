package orchestrator

import (
	"testing"
	"time"

	"github.com/flotilla/flotilla/internal/simulator"
)

func TestStaleNodeHasOldAndNewValue(t *testing.T) {
	withMount := func(mount string) func(*Group) {
		return func(group *Group) { group.Volumes = []Volume{{Name: "data", Size: 1, Mount: mount}} }
	}
	withShortWait := func(group *Group) { group.Boot.Wait = 3 * time.Minute }
	withoutKeys := func(group *Group) { group.SSHKeys = []string{} }
	withLaptopKey := func(group *Group) { group.SSHKeys = []string{"laptop"} }
	tests := map[string][2]func(*Group){
		"user_data: changed":                               {withOwnIP, withVersion("2")},
		"image: ubuntu-24-04-x64 -> debian-13-x64":         {withOwnIP, func(g *Group) { g.Image = "debian-13-x64" }},
		"vpc: (default) -> private-nyc3":                   {withOwnIP, func(g *Group) { g.VPC = "private-nyc3" }},
		"monitoring: false -> true":                        {withOwnIP, func(g *Group) { g.Monitoring = true }},
		"ssh_keys: (none) -> laptop":                       {withoutKeys, withLaptopKey},
		"boot: wait 3m0s -> wait 10m0s, no bind":           {withShortWait, func(g *Group) { g.Boot.NoBind = true }},
		"ip: 203.0.113.11 -> 203.0.113.11 (shared)":        {withOwnIP, withSharedIP},
		"volumes: (none) -> data at /mnt/data":             {withOwnIP, withMount("")},
		"volumes: data at /mnt/data -> data at /srv":       {withMount(""), withMount("/srv")},
		"volumes: data at (unknown) -> data at /var/lib/a": {withMount("/srv"), withMount("/var/lib/a")},
	}
	for expected, options := range tests {
		runSubtest(t, expected, simulator.Config{}, func(f *fixture) {
			f.mustRun(newSpec(newGroup("web", 1, options[0])), Up{})
			differences := f.mustRun(newSpec(newGroup("web", 1, options[1])), Status{}).Nodes[0].Differences
			f.assertEqual("differences", differences, "["+expected+"]")
		})
	}
}
