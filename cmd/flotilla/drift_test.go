package main

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/flotilla/flotilla/internal/simulator"
)

// applyOutOfBandChange takes OPERATION ARGS..., and edits the account as a user would in the control panel.
func applyOutOfBandChange(ts *testscript.TestScript, f *fixture, args []string) {
	f.api.Load().Edit(func(account *simulator.Account) { editAccount(ts, account, args[0], args[1:]) })
}

func editAccount(ts *testscript.TestScript, account *simulator.Account, operation string, args []string) {
	switch operation {
	case "reserve": // [ADDRESS]
		ip := account.AddIP("nyc3")
		if len(args) > 0 {
			ip.Address = args[0]
		}
	case "assign": // ADDRESS NAME
		account.IP(args[0]).DropletID = account.FindDropletByName(args[1]).ID
	case "delete": // NAME
		account.RemoveDroplet(account.FindDropletByName(args[0]).ID)
	case "readdress": // NAME ADDRESS
		account.FindDropletByName(args[0]).PublicIP = args[1]
	case "tag": // NAME TAG
		account.Tags = append(account.Tags, &simulator.Tag{Name: args[1]})
		droplet := account.FindDropletByName(args[0])
		droplet.Tags = append(droplet.Tags, args[1])
	case "untag": // NAME PATTERN
		droplet := account.FindDropletByName(args[0])
		droplet.Tags = slices.DeleteFunc(droplet.Tags, regexp.MustCompile(args[1]).MatchString)
	case "downgrade": // NAME: gives the droplet the user_data of a release that did not record its secrets
		droplet := account.FindDropletByName(args[0])
		droplet.UserData = regexp.MustCompile(`(?m)^X-Flotilla-Sensitive: .*\n( .*\n)*`).
			ReplaceAllString(droplet.UserData, "")
	case "tidy":
		account.RemoveUnusedTags()
	case "create": // NAME [TAG...]
		account.AddDroplet(args[0], args[1:]...)
	case "copy": // NAME [ADDRESS]: creates a clone with the same name and tags, and assigns ADDRESS to it
		clone := account.AddDroplet(args[0], account.FindDropletByName(args[0]).Tags...)
		for _, address := range args[1:] {
			account.IP(address).DropletID = clone.ID
		}
	case "unassign": // ADDRESS
		account.IP(args[0]).DropletID = 0
	case "move": // ADDRESS PROJECT
		index := slices.IndexFunc(account.Projects, func(p *simulator.Project) bool { return p.Name == args[1] })
		account.IP(args[0]).Project = account.Projects[index].ID
	case "attach": // NAME VOLUME
		account.AddVolume(args[1], account.FindDropletByName(args[0]))
	case "image": // NAME
		account.AddImage(args[0])
	case "key": // NAME FILE
		account.AddKey(args[0], ts.ReadFile(args[1]))
	case "strangers": // COUNT
		dropletCount, err := strconv.Atoi(args[0])
		ts.Check(err)
		for range dropletCount {
			account.AddDroplet("unowned")
		}
	default:
		ts.Fatalf("unknown operation %q", operation)
	}
}
