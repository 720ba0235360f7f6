package orchestrator

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
)

func (f *fixture) selectGoal(goal Goal) Goal {
	if f.savedPlan != nil {
		return f.savedPlan
	}
	return goal
}

// savePlan plans goal, and returns the plan as it is loaded from its file.
func (f *fixture) savePlan(spec Spec, goal Goal) (*SavedPlan, error) {
	baseline := f.Account()
	snapshot, err := f.newOrchestrator(f).Observe(context.Background(), spec, goal)
	if err != nil {
		return nil, err
	}
	planned, err := NewPlan(spec, goal, snapshot)
	if err != nil {
		return nil, err
	}
	var file bytes.Buffer
	f.assertEqual("the error of Save", planned.Save(&file), nil)
	saved, err := LoadPlan(&file)
	f.assertEqual("the error of LoadPlan", err, nil)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.baselines[saved.approval.Salt] = baseline
	return saved, nil
}

// findUnlistedWrite returns a violation of invariant 13 if request is from a saved plan that does not list it, or "".
func (f *fixture) findUnlistedWrite(ctx context.Context, request string) (violation string) {
	approved, _ := ctx.Value(approvedPlanKey{}).(*Plan)
	if approved == nil || approved.result.Observation().Approval == nil {
		return ""
	}
	audit := savedPlanAudit{Approval: approved.result.Observation().Approval}
	f.mu.Lock()
	audit.baseline = f.baselines[audit.Salt]
	f.mu.Unlock()
	f.Edit(func(account *simulator.Account) {
		audit.account = account
		if !audit.permits(request) {
			violation = fmt.Sprintf("invariant 13: the saved plan lists only %q", audit.Writes)
		}
	})
	return violation
}

// A savedPlanAudit compares requests with a saved plan's writes, using the simulated account and not the planner.
type savedPlanAudit struct {
	*plan.Approval
	baseline, account *simulator.Account
}

var (
	requestPattern   = regexp.MustCompile(`^(\w+) /v2/(\w+)/?([^/ ]*)`)
	jsonFieldPattern = regexp.MustCompile(`"(name|type|size|droplet_id)":"?([^",}]+)`)
)

// lists reports whether the text of a write starts with prefix and contains substring.
func (a savedPlanAudit) lists(prefix, substring string) bool {
	return slices.ContainsFunc(a.Writes, func(write plan.Write) bool {
		return strings.HasPrefix(write.String()+" ", prefix+" ") && strings.Contains(write.String(), substring)
	})
}

func (a savedPlanAudit) permits(request string) bool {
	match := requestPattern.FindStringSubmatch(request)
	method, resource, id := match[1], match[2], match[3]
	fields := map[string]string{}
	for _, field := range slices.Backward(jsonFieldPattern.FindAllStringSubmatch(request, -1)) {
		fields[field[1]] = field[2]
	}
	switch resource {
	case "projects":
		return !strings.Contains(request, "/resources") || a.lists("droplet.move", id)
	case "tags":
		return id == "" || strings.HasPrefix(id, "flotilla:") || a.lists("droplet.tag", id)
	case "droplets":
		return a.permitsDropletWrite(method, id, fields)
	case "reserved_ips":
		return a.permitsIPWrite(method, id, fields)
	case "volumes":
		if snapshotID, isSnapshot := strings.CutPrefix(strings.Fields(request)[1],
			"/v2/volumes/snapshots/"); isSnapshot {
			return a.lists("snapshot.delete "+snapshotID, "")
		}
		if strings.Contains(request, "/snapshots ") {
			return a.lists("snapshot.create "+id, "")
		}
		return a.permitsVolumeWrite(method, id, fields)
	case "firewalls":
		return a.permitsFirewallWrite(method, id, fields)
	}
	return a.lists("ssh_key.upload", "")
}

func (a savedPlanAudit) permitsDropletWrite(method, id string, fields map[string]string) bool {
	if id == "" {
		return a.lists("droplet.create the new droplet of "+fields["name"], fields["size"])
	}
	droplet := a.account.Droplet(parseIntOrZero(id))
	if droplet == nil {
		return true // the request has no effect
	}
	newDroplet, hasNewDroplet := a.NewDroplets[droplet.Name]
	isCreatedSince := hasNewDroplet && a.baseline.Droplet(droplet.ID) == nil
	isNew := isCreatedSince || newDroplet.ID == droplet.ID
	lists := func(writeType string) bool { return a.lists(writeType+" droplet "+id, "") }
	switch {
	case isNew && fields["type"] != "resize":
		return true // it may be undone
	case method == "DELETE":
		return lists("droplet.delete")
	case fields["type"] == "resize" && isNew:
		return a.lists("droplet.resize the new droplet of "+droplet.Name, fields["size"])
	case fields["type"] == "resize":
		return a.lists("droplet.resize droplet "+id, fields["size"])
	case strings.HasSuffix(fields["type"], "_backups"):
		return lists("droplet.set_backups")
	}
	return lists("droplet.stop") || lists("droplet.start") || lists("droplet.delete") // each may be undone
}

func (a savedPlanAudit) permitsIPWrite(method, address string, fields map[string]string) bool {
	switch {
	case address == "":
		return a.lists("ip.reserve", "")
	case method == "DELETE":
		isOwnOrphan := a.lists("ip.reserve", "") && a.account.IP(address) != nil && a.account.IP(address).DropletID == 0
		return isOwnOrphan || a.lists("ip.release "+address, "")
	case fields["type"] == "unassign":
		return a.lists("ip.unassign "+address, "") || a.lists("ip.release "+address, "")
	}
	droplet := a.account.Droplet(parseIntOrZero(fields["droplet_id"]))
	if droplet == nil {
		return true
	}
	group := strings.Split(droplet.Name, "-")[1]
	return a.lists("ip.assign the IP of "+droplet.Name, "") || a.lists("ip.assign the IP of group "+group, "")
}

func (a savedPlanAudit) permitsVolumeWrite(method, id string, fields map[string]string) bool {
	if id == "" {
		return a.lists("volume.create the new volume data of "+strings.Split(fields["name"], "-data-")[0], "")
	}
	index := slices.IndexFunc(a.account.Volumes, func(volume *simulator.Volume) bool { return volume.ID == id })
	switch {
	case index < 0:
		return true
	case isRestoring(a.account.Volumes[index].Tags) && a.baseline.Volume(id) == nil:
		return a.lists("volume.create", "") // it is grown to its listed size, and may be undone
	case method == "DELETE":
		return a.lists("volume.delete volume "+id, "")
	case fields["type"] == "resize":
		return a.lists("volume.grow volume "+id, "")
	}
	return a.lists("volume.attach volume "+id, "") ||
		a.lists("volume.attach the new volume data of "+parseVolumeNode(a.account.Volumes[index]), "")
}

func (a savedPlanAudit) permitsFirewallWrite(method, id string, fields map[string]string) bool {
	if method == "DELETE" {
		return a.lists("firewall.delete "+id, "")
	}
	group := "group " + strings.TrimPrefix(fields["name"], "flotilla.shop.")
	if method == "POST" {
		return a.lists("firewall.create "+group, "")
	}
	revokesIP := a.lists("firewall.revoke", "") || a.lists("ip.release", "") || a.lists("ip.reserve", "")
	return revokesIP || slices.ContainsFunc(a.Writes, func(write plan.Write) bool {
		return strings.HasPrefix(write.Type, "firewall.") && write.Target == group
	})
}
