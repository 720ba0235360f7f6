package plan

import "strconv"

// A Barrier only joins its dependencies.
type Barrier struct {
	Label string `json:"label"`
}

// Info implements [Action].
func (a Barrier) Info() ActionInfo { return newInfo(EffectNone, "barrier", a.Label) }

// ReportWaiting emits the event that a node waits for Groups.
type ReportWaiting struct {
	NodeRef
	Groups []string `json:"groups"`
}

// Info implements [Action].
func (a ReportWaiting) Info() ActionInfo { return newInfo(EffectNone, "node.report_waiting", a.Name) }

// ReportProgress emits the event that a rollout has updated DoneCount of TotalCount nodes.
type ReportProgress struct {
	DoneCount  int `json:"done_count"`
	TotalCount int `json:"total_count"`
}

// Info implements [Action].
func (a ReportProgress) Info() ActionInfo {
	return newInfo(EffectNone, "update.report_progress", strconv.Itoa(a.DoneCount))
}

// WaitForGroups follows [ReportWaiting] and depends on the groups' steps. If one of those fails, it fails the node.
type WaitForGroups struct{ NodeRef }

// Info implements [Action].
func (a WaitForGroups) Info() ActionInfo { return newInfo(EffectNone, "node.wait_for_groups", a.Name) }

// FinishNode emits a node's last event, with its address, if the run has emitted any event for it.
type FinishNode struct {
	DropletRef
	// IsReservation emits the event in any case, for a node that has only had its IP reserved.
	IsReservation bool `json:"is_reservation,omitempty"`
	// IsRolledBack reports the node as failed, since its update was undone.
	IsRolledBack bool `json:"is_rolled_back,omitempty"`
}

// Info implements [Action].
func (a FinishNode) Info() ActionInfo { return newInfo(EffectNone, "node.finish", a.Name) }

// FinishRemoval emits the last event for Name, if the run has emitted any event for it.
type FinishRemoval struct {
	Name string `json:"name"`
	// Detail says what was removed, if that is not the whole node.
	Detail string `json:"detail,omitempty"`
}

// Info implements [Action].
func (a FinishRemoval) Info() ActionInfo { return newInfo(EffectNone, "node.finish_removal", a.Name) }

// WaitForRateLimit waits until RequestCount of the hour's requests are left.
type WaitForRateLimit struct {
	NodeRef
	RequestCount int `json:"request_count"`
}

// Info implements [Action].
func (a WaitForRateLimit) Info() ActionInfo {
	return newInfo(EffectRead, "update.wait_for_rate_limit", a.Name)
}

// BeginUpdate starts a node's update in a rollout. If another node's update has failed, it reports the node as skipped.
type BeginUpdate struct {
	NodeRef
	// WaitsForDelete is true if the update cannot continue until a droplet is deleted.
	WaitsForDelete bool `json:"waits_for_delete,omitempty"`
}

// Info implements [Action].
func (a BeginUpdate) Info() ActionInfo { return newInfo(EffectNone, "update.begin", a.Name) }

// EndCutover follows the step at which a node is ready. It counts as a read, so that
// [Verify] rejects a delete that no longer depends on it.
type EndCutover struct{ NodeRef }

// Info implements [Action].
func (a EndCutover) Info() ActionInfo { return newInfo(EffectRead, "update.end_cutover", a.Name) }

// EndUpdate makes the addresses of a node's new droplet visible to the groups that use them.
type EndUpdate struct{ NodeRef }

// Info implements [Action].
func (a EndUpdate) Info() ActionInfo { return newInfo(EffectNone, "update.end", a.Name) }

// FindDuplicates lists the droplets and the IPs again if a create request was resent.
type FindDuplicates struct{}

// Info implements [Action].
func (FindDuplicates) Info() ActionInfo { return newInfo(EffectRead, "account.find_duplicates") }

// ReloadListings reads the whole account again, for the next plan.
type ReloadListings struct {
	// RetryCount is the number of earlier reloads that found resources which should have been gone.
	RetryCount int `json:"retry_count,omitempty"`
}

// Info implements [Action].
func (ReloadListings) Info() ActionInfo { return newInfo(EffectRead, "account.reload") }

// CheckNodes fails if one of Nodes is powered off, or lacks its IP or a volume.
// It sends requests only if the cache shows such a node.
type CheckNodes struct {
	Nodes []ExpectedNode `json:"nodes"`
}

// An ExpectedNode is the state in which a plan must leave a node.
type ExpectedNode struct {
	DropletRef
	Volumes VolumeSet `json:"volumes,omitzero"`
	// MayBeShuttingDown is true if an interrupted run may have sent a shutdown that no step handles.
	MayBeShuttingDown bool `json:"may_be_shutting_down,omitempty"`
}

// Info implements [Action].
func (CheckNodes) Info() ActionInfo { return newInfo(EffectRead, "node.check_all") }
