package planner

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A plannedWrite is a write of the current plan.
type plannedWrite struct {
	plan.Write
	// change describes the write's step, and is nil if that has none.
	change *api.Change
	// rendersAddresses is true if the request contains the addresses of other nodes.
	rendersAddresses bool
}

// The types of the writes that others depend on.
const (
	writeCreateDroplet = "droplet.create"
	writeStopDroplet   = "droplet.stop"
	writeDeleteDroplet = "droplet.delete"
	writeUpdateFiles   = "droplet.update_files"
	writeReserveIP     = "ip.reserve"
	writeCreateVolume  = "volume.create"
)

// deletesFirst is the value of a delete that does not wait for the droplet which takes its place.
const deletesFirst = "before creating others"

// isImplied reports whether approving the same type and target with approvedValues permits the write.
func (w plannedWrite) isImplied(approvedValues []string) bool {
	isLaterDelete := w.Type == writeDeleteDroplet && slices.Contains(approvedValues, deletesFirst)
	return isLaterDelete || slices.Contains(approvedValues, w.Value)
}

func (w plannedWrite) describeDifference(approvedValues []string) string {
	switch {
	case w.Type == writeCreateDroplet && len(approvedValues) > 0:
		return fmt.Sprintf("create %s as %s, and not as %s", w.Target, w.Value, approvedValues[0])
	case w.Type == writeDeleteDroplet && len(approvedValues) > 0:
		return "delete " + w.Target + " " + w.Value
	case w.change == nil:
		return w.String()
	}
	subject := strings.TrimSpace(string(w.change.Op) + " " + w.change.Node)
	details := append([]string{w.change.Reason}, lists.Map(w.change.Differences, api.Difference.String)...)
	return subject + ": " + strings.Join(details, "; ")
}

// A writeLister lists the writes of a plan, with targets that are the same before and after a part of it has run.
// It omits a write that only undoes another write of its approval.
type writeLister struct {
	*draft
	approval *plan.Approval
	// isApproved has each write of approval, without its value. It is empty while that is being built.
	isApproved map[plan.Write]bool

	change *api.Change // of the current step
	writes []plannedWrite
}

func newWriteLister(d *draft, approval *plan.Approval) *writeLister {
	l := &writeLister{draft: d, approval: approval, isApproved: map[plan.Write]bool{}}
	for _, write := range approval.Writes {
		l.isApproved[plan.Write{Type: write.Type, Target: write.Target}] = true
		l.isApproved[plan.Write{Type: write.Type}] = true
	}
	return l
}

// listWrites returns each distinct write of p, in the order of its steps.
func (l *writeLister) listWrites(p *plan.Plan) []plannedWrite {
	for _, step := range slices.Concat(p.Steps, p.StepsAfterUnlock) {
		if !step.Effect.IsWrite() {
			continue
		}
		l.change = nil
		if len(step.ChangeIndexes) == 1 {
			l.change = &p.Changes[step.ChangeIndexes[0]]
		}
		l.addAction(step.Action)
	}
	for i, change := range p.Changes {
		if change.Op == api.OpProtect || change.Op == api.OpID {
			l.change = &p.Changes[i]
			l.add("cluster.set", change.Differences[0].Setting, change.Differences[0].New)
		}
	}
	return lists.UniqueBy(l.writes, func(write plannedWrite) plan.Write { return write.Write })
}

func (l *writeLister) add(writeType, target, value string) {
	l.writes = append(l.writes, plannedWrite{
		Write: plan.Write{Type: writeType, Target: target, Value: value}, change: l.change,
		rendersAddresses: writeType == writeCreateDroplet || writeType == writeUpdateFiles ||
			strings.HasPrefix(writeType, "firewall.add"),
	})
}

func (l *writeLister) addAction(action plan.Action) {
	switch a := action.(type) {
	case plan.SaveRecords, plan.DeleteProjects, plan.CreateTags, plan.DeleteTags, plan.MarkDeleting,
		plan.MarkVerified, plan.DeleteSupersededRecords: // flotilla's own records

	case plan.CreateDroplet:
		l.addCreation(a.NodeRef, a.Request)
	case plan.EnsureDropletActive:
		if a.Request != nil {
			l.addCreation(a.NodeRef, *a.Request)
		}
	case plan.StopDroplet:
		l.addRemoval(writeStopDroplet, a.ID, "")
	case plan.DeleteDroplet:
		l.addRemoval(writeDeleteDroplet, a.ID, l.describeDeleteOrder(a.ID))
	case plan.WaitDropletDeleted:
		l.addRemoval(writeDeleteDroplet, a.ID, l.describeDeleteOrder(a.ID))
	case plan.StartDroplet:
		l.addStart(a.DropletRef)
	case plan.ResizeDroplet:
		l.add("droplet.resize", l.describeDroplet(a.ID), a.Size)
	case plan.SetBackups:
		l.add("droplet.set_backups", l.describeDroplet(a.ID), strconv.FormatBool(a.IsEnabled))
	case plan.MoveToProject:
		for _, droplet := range a.Droplets {
			l.add("droplet.move", l.describeRef(droplet), "to project "+a.ProjectID)
		}
	case plan.UpdateDropletTags:
		for _, change := range a.Changes {
			l.addTagChange(l.describeDroplet(change.DropletID), change)
		}
	case plan.CopyManualTags:
		n := l.cluster.GetNode(a.Key)
		l.addTags(l.describeRef(a.DropletRef), n.ListManualTags(n.State.Droplets))
	case plan.RunDrain:
		l.addRemoval("droplet.run_drain", a.ID, "")
	case plan.RunLeave:
		l.add("droplet.run_leave", l.describeRef(a.DropletRef), "")
	case plan.UpdateFiles:
		for _, droplet := range a.Droplets {
			l.change = l.fileChanges[l.cluster.GetNode(droplet.Key)]
			l.addFileUpdate(l.describeRef(droplet))
		}
	case plan.UploadSSHKey:
		l.add("ssh_key.upload", a.Fingerprint, "")
	default:
		l.addNetworkOrVolumeAction(action)
	}
}

func (l *writeLister) addNetworkOrVolumeAction(action plan.Action) {
	switch a := action.(type) {
	case plan.ReserveIPs:
		for _, node := range a.Nodes {
			l.add(writeReserveIP, "the IP of "+node.Name, "in "+a.Region)
		}
	case plan.AssignIP:
		l.add("ip.assign", "the IP of "+a.Name, "to "+l.describeRef(a.DropletRef))
	case plan.EnsureSharedIP:
		l.add("ip.assign", "the IP of group "+l.cluster.GetNode(a.Key).Group, "to a member")
	case plan.UnassignIP:
		l.add("ip.unassign", a.IP.String(), "from "+l.describeDroplet(a.DropletID))
	case plan.ReleaseIP:
		// A resent request may have reserved an orphan.
		if !slices.Contains(l.cluster.OrphanedIPs, a.IP) || !l.isApproved[plan.Write{Type: writeReserveIP}] {
			l.add("ip.release", a.IP.String(), "")
		}

	case plan.CreateVolume:
		value := fmt.Sprintf("of %d GiB", a.Size)
		if a.SnapshotID != "" {
			value += " from snapshot " + a.SnapshotID
		}
		l.add(writeCreateVolume, describeNewVolume(a.Name, a.Block), value)
	case plan.GrowVolume:
		l.addGrowth(a)
	case plan.DetachVolumes:
		l.addAttachments(a.Target, a.Volumes)
	case plan.AttachVolumes:
		l.addAttachments(a.Target, a.Volumes)
	case plan.UpdateVolumeTags:
		for _, change := range a.Changes {
			if l.cluster.Name.HasKind(change.Tag, store.KindVolumeLabel) {
				l.add("volume.label", "volume "+change.VolumeID, change.String())
			}
		}
	case plan.DeleteVolume:
		l.add("volume.delete", "volume "+a.ID, "")

	case plan.PutFirewall:
		l.addFirewallPut(a)
	case plan.ReattachFirewall:
		l.add("firewall.attach", "group "+a.Group, "")
	case plan.RevokeFirewallSources:
		for _, address := range l.listPrunedIPs() { // an orphan is covered by its release
			l.add("firewall.revoke", address, "")
		}
	case plan.DeleteFirewall:
		l.add("firewall.delete", a.ID, "")
	default:
		info := action.Info()
		l.add(info.Type, strings.Join(info.Target, "/"), "")
	}
}

func describeNewDroplet(node string) string { return "the new droplet of " + node }

func describeNewVolume(node, block string) string { return "the new volume " + block + " of " + node }

func (l *writeLister) describeDroplet(id int) string {
	if droplet := l.cluster.Droplets[id]; droplet != nil && l.isNewDroplet(l.approval, droplet) {
		return describeNewDroplet(l.cluster.NodesByKey[droplet.Record.Node].Name)
	}
	return dropletID(id).String()
}

func (l *writeLister) describeRef(ref plan.DropletRef) string {
	if ref.ID == 0 {
		return describeNewDroplet(ref.Name)
	}
	return l.describeDroplet(ref.ID)
}

func (l *writeLister) addCreation(node plan.NodeRef, request plan.DropletRequest) {
	target := describeNewDroplet(node.Name)
	image := request.ImageSlug
	if request.ImageID != 0 {
		image = strconv.Itoa(request.ImageID)
	}
	parameters := []string{string(request.Arrival), request.Region, request.Size, image, request.VPCID}
	parameters = append(parameters, lists.SortedUnique(request.SSHFingerprints)...)
	l.add(writeCreateDroplet, target, strings.Join(lists.Without(parameters, ""), ", "))
	l.addTags(target, request.Tags)
	l.addAttachments(plan.DropletRef{NodeRef: node}, request.Volumes)
	if request.Backups {
		l.add("droplet.set_backups", target, "true")
	}
}

// addRemoval omits a new droplet that is a duplicate, has never served, or is replaced again.
func (l *writeLister) addRemoval(writeType string, id int, value string) {
	droplet := l.cluster.Droplets[id]
	if l.isNewDroplet(l.approval, droplet) {
		n := l.cluster.NodesByKey[droplet.Record.Node]
		if n.IsMissing() || n.State.Droplets[0] != droplet || n.HasOrphanedReplacement() {
			return
		}
	}
	l.add(writeType, dropletID(id).String(), value)
}

func (l *writeLister) describeDeleteOrder(id int) string {
	droplet := l.cluster.Droplets[id]
	isPrunedFirst := l.prune.isFirst && l.cluster.NodesByKey[droplet.Record.Node] == nil
	deletesBeforeCreate := func(u *nodeUpdate) bool { return slices.Contains(u.deleteBeforeCreate, droplet) }
	if isPrunedFirst || slices.ContainsFunc(l.updates, deletesBeforeCreate) {
		return deletesFirst
	}
	return ""
}

// addStart omits a droplet that the approval creates or stops.
func (l *writeLister) addStart(ref plan.DropletRef) {
	target := l.describeRef(ref)
	isCreated := l.isApproved[plan.Write{Type: writeCreateDroplet, Target: target}]
	if !isCreated && !l.isApproved[plan.Write{Type: writeStopDroplet, Target: target}] {
		l.add("droplet.start", target, "")
	}
}

// addFileUpdate omits a droplet that the approval creates, which a resumed run finds to exist.
func (l *writeLister) addFileUpdate(target string) {
	if !l.isApproved[plan.Write{Type: writeCreateDroplet, Target: target}] {
		l.add(writeUpdateFiles, target, "")
	}
}

// addGrowth omits a volume that the approval restores, which a resumed run finds to have the snapshot's size.
func (l *writeLister) addGrowth(growth plan.GrowVolume) {
	label, _ := l.cluster.Name.ParseVolume(l.cluster.Listings.Volumes[growth.ID])
	if n := l.cluster.NodesByKey[label.Node]; l.cluster.IsRestoring(label.Node) &&
		l.isApproved[plan.Write{Type: writeCreateVolume, Target: describeNewVolume(n.Name, growth.Block)}] {
		return
	}
	l.add("volume.grow", "volume "+growth.ID, fmt.Sprintf("to %d GiB", growth.Size))
}

func (l *writeLister) addTags(target string, tags []string) {
	for _, tag := range tags {
		l.addTagChange(target, store.TagChange{Tag: tag})
	}
}

func (l *writeLister) addTagChange(target string, change store.TagChange) {
	if isUserTag(change.Tag) {
		l.add("droplet.tag", target, strings.ToLower(change.String()))
	}
}

func (l *writeLister) addAttachments(target plan.DropletRef, volumes plan.VolumeSet) {
	names := lists.Map(volumes.NewBlocks, func(block string) string { return describeNewVolume(target.Name, block) })
	for _, v := range l.cluster.Volumes[target.Key] {
		name := describeNewVolume(target.Name, v.Block)
		if !l.isApproved[plan.Write{Type: writeCreateVolume, Target: name}] {
			name = "volume " + v.ID
		}
		if slices.Contains(volumes.IDs, v.ID) {
			names = append(names, name)
		}
	}
	for _, name := range names {
		l.add("volume.attach", name, "to "+l.describeRef(target))
	}
}

func (l *writeLister) addFirewallPut(put plan.PutFirewall) {
	target := "group " + put.Group
	if put.ExistingID == "" {
		l.add("firewall.create", target, "")
	}
	firewall := l.cluster.Firewalls[strings.ToLower(put.Group)]
	if firewall.Status == "failed" || !lists.ContainsFold(firewall.Tags, l.cluster.Name.GroupTag(put.Group)) {
		l.add("firewall.attach", target, "")
	}
	for _, entry := range l.ruleDiffs[put.Group].added {
		l.add("firewall.add_rule", target, describeEntry(entry))
	}
	for _, entry := range l.ruleDiffs[put.Group].removed {
		l.add("firewall.remove_rule", target, describeEntry(entry))
	}
	for _, address := range l.listPrunedIPs() {
		l.add("firewall.revoke", address, "")
	}
}

// describeEntry names a peer only if that is a node, since any other may be a secret. The approval's
// inputs determine the other peers that the request has.
func describeEntry(entry state.FirewallEntry) string {
	peer := entry.Peer
	if !strings.HasPrefix(peer, nodePeerPrefix) {
		peer = "outside the cluster"
	}
	if entry.IsOutbound {
		return entry.DescribeTraffic() + " to " + peer
	}
	return entry.DescribeTraffic() + " from " + peer
}

// listAddresses returns each existing IP, and the final droplet of each node whose addresses another group uses.
func (l *writeLister) listAddresses() map[string]string {
	var usedGroups []string
	for _, g := range state.ListGroups(l.cluster.Nodes) {
		usedGroups = append(usedGroups, g.UsesDroplets...)
	}
	finalDroplets := map[*state.Node]plan.DropletRef{}
	for _, u := range l.updates {
		finalDroplets[u.node] = u.getDropletRef()
	}
	addresses := map[string]string{}
	for _, n := range l.cluster.Nodes {
		if n.IP.IsValid() {
			addresses["the IP of "+n.Name] = n.IP.String()
		}
		droplet, isUpdated := finalDroplets[n]
		if !isUpdated {
			droplet = newUpdate(n).getDropletRef()
		}
		if slices.Contains(usedGroups, n.Group) {
			addresses["the droplet of "+n.Name] = l.describeRef(droplet)
		}
	}
	return addresses
}
