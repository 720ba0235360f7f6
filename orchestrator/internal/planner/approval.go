package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A saved plan is applied by planning its goal again, and verifying that plan against the saved approval.

// inputAccount describes the input that keys all other digests.
const inputAccount = "the DigitalOcean account"

// NewApproval returns the approval that permits the plan for spec, and each plan that resumes it. salt must be random.
func (r *Result) NewApproval(spec api.Spec, salt string) *plan.Approval {
	d := r.draft
	approval := &plan.Approval{
		Salt: salt, NewDroplets: map[string]plan.NewDroplet{}, SSHKeys: map[string][]string{}, Order: r.Order(),
	}
	for _, u := range d.updates {
		if u.waitsForCreation() {
			approval.SSHKeys[u.node.Group] = u.request.SSHFingerprints
		}
		if u.droplet == nil {
			approval.NewDroplets[u.node.Name] = plan.NewDroplet{
				Generation: u.request.Generation, Arrival: u.request.Arrival,
			}
		} else if u.droplet.IsCreating || u.isReplacement() || u.source != nil {
			approval.NewDroplets[u.node.Name] = plan.NewDroplet{
				ID: u.droplet.ID, Generation: u.droplet.Record.Generation, Arrival: u.droplet.Arrival(),
			}
		}
	}
	for _, n := range d.cluster.Nodes {
		if _, isReplaced := approval.NewDroplets[n.Name]; !isReplaced && n.HasOnlyCopy() {
			approval.OnlyCopyNodes = append(approval.OnlyCopyNodes, n.Name)
		}
	}
	lister := newWriteLister(d, approval)
	approval.Writes = lists.Map(lister.listWrites(r.Plan), func(w plannedWrite) plan.Write { return w.Write })
	approval.Addresses = lister.listAddresses()
	approval.Settings = userdata.ListSettings(spec)
	approval.Inputs = digestInputs(spec, approval, d.Account)
	return approval
}

func digestInputs(spec api.Spec, approval *plan.Approval, account state.Account) map[string]string {
	arrivals := map[string]api.Arrival{}
	for name, droplet := range approval.NewDroplets {
		arrivals[name] = droplet.Arrival
	}
	key := store.ComputeDigest(32, approval.Salt, account.ID)
	digests := userdata.DigestInputs(spec, arrivals, key)
	digests[inputAccount] = store.ComputeDigest(16, key)
	return digests
}

// VerifyInputs returns an error that names each input which differs from that of approval.
func VerifyInputs(spec api.Spec, approval *plan.Approval, account state.Account) error {
	if differences := diffSettings(approval.Settings, userdata.ListSettings(spec)); len(differences) > 0 {
		return newInputsError(differences) // a setting also changes other inputs
	}
	differing := listDifferingKeys(approval.Inputs, digestInputs(spec, approval, account))
	for _, keyInput := range []string{inputAccount, userdata.InputKey} {
		if slices.Contains(differing, keyInput) {
			differing = []string{keyInput} // the other digests depend on it
		}
	}
	if len(differing) == 0 {
		return nil
	}
	return newInputsError(differing)
}

func listDifferingKeys(approved, current map[string]string) []string {
	keys := lists.SortedUnique(slices.Concat(lists.SortedKeys(approved), lists.SortedKeys(current)))
	return lists.Filter(keys, func(key string) bool { return approved[key] != current[key] })
}

func diffSettings(approved, current map[string]string) []string {
	names := listDifferingKeys(approved, current)
	for _, setting := range []string{userdata.SettingClusterName, userdata.SettingGroups} {
		if slices.Contains(names, setting) {
			names = []string{setting} // the other settings belong to it
			break
		}
	}
	return lists.Map(names, func(name string) string {
		return fmt.Sprintf("%s (%.200s -> %.200s)", name, approved[name], current[name])
	})
}

func newInputsError(differences []string) error {
	return diag.Errorf(diag.PlanInputsChanged, "the inputs differ from those of the saved plan, in %s",
		strings.Join(differences, "; ")).
		WithHint("use the same account, cluster file, variables and key, or save a new plan")
}

// verifyApproval rejects the plan if it has a write that the observation's approval, if any, does not permit.
func (r *Result) verifyApproval() {
	d := r.draft
	if d.Approval == nil || len(d.errs) > 0 {
		return
	}
	approvedValues := map[plan.Write][]string{} // by a write without its value
	for _, write := range d.Approval.Writes {
		key := plan.Write{Type: write.Type, Target: write.Target}
		approvedValues[key] = append(approvedValues[key], write.Value)
	}
	lister := newWriteLister(d, d.Approval)
	var differences []string
	rendersAddresses := false
	for _, write := range lister.listWrites(r.Plan) {
		rendersAddresses = rendersAddresses || write.rendersAddresses
		values := approvedValues[plan.Write{Type: write.Type, Target: write.Target}]
		if !write.isImplied(values) {
			differences = append(differences, write.describeDifference(values))
		}
	}
	if rendersAddresses && len(differences) == 0 {
		differences = diffAddresses(d.Approval.Addresses, lister.listAddresses())
	}
	if len(differences) == 0 {
		differences = d.listSubstitutedDroplets()
	}
	if len(differences) > 0 {
		d.addError(newUnapprovedError(differences))
	}
}

// listSubstitutedDroplets describes each droplet that another run has created in place of an approved droplet.
func (d *draft) listSubstitutedDroplets() []string {
	var differences []string
	for _, n := range d.cluster.Nodes {
		approved, exists := d.Approval.NewDroplets[n.Name]
		if !exists || len(n.State.Droplets) != 1 || n.Droplet.Record.Generation < approved.Generation {
			continue
		}
		if !d.isNewDroplet(d.Approval, n.Droplet) {
			differences = append(differences, fmt.Sprintf("keep %s of %s, which is stale and not the planned droplet",
				dropletID(n.Droplet.ID), n.Name))
		}
	}
	return differences
}

func diffAddresses(approved, current map[string]string) []string {
	var differences []string
	for _, name := range lists.SortedKeys(approved) {
		if address := current[name]; address != "" && address != approved[name] {
			differences = append(differences, "use "+api.Difference{Setting: name, Old: approved[name],
				New: address}.String())
		}
	}
	return differences
}

func newUnapprovedError(differences []string) error {
	distinct := lists.UniqueBy(differences, func(difference string) string { return difference })
	return diag.Errorf(diag.PlanChanged, "the account has changed since the plan was saved; the run would now:\n  %s",
		strings.Join(distinct, "\n  ")).WithHint("save a new plan, and review it")
}

// isNewDroplet reports whether droplet is its node's entry in approval. A droplet that another run has
// created counts only if it is not stale, since it then cannot differ from the approved droplet.
func (d *draft) isNewDroplet(approval *plan.Approval, droplet *state.Droplet) bool {
	n := d.cluster.NodesByKey[droplet.Record.Node]
	if n == nil {
		return false
	}
	approved, exists := approval.NewDroplets[n.Name]
	if !exists || droplet.Record.Generation < approved.Generation {
		return false
	}
	return droplet.ID == approved.ID || !d.renderer.ComputeDrift(n, droplet).IsStale()
}

// isExcludedByApproval reports whether a saved plan has skipped n, or has finished replacing it.
// hasStoredTarget is true if the replace has still to delete the stored rollout target of n.
func (d *draft) isExcludedByApproval(n *state.Node, hasStoredTarget bool) bool {
	if d.Approval == nil || n.IsMissing() || n.IsPartiallyReplaced() {
		return false
	}
	if slices.Contains(d.Approval.OnlyCopyNodes, n.Name) {
		return true
	}
	isVerified := n.IsCreated() && n.Droplet.UnverifiedTag == ""
	return !hasStoredTarget && isVerified && d.isNewDroplet(d.Approval, n.Droplet)
}
