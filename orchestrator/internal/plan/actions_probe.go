package plan

import (
	"strconv"
	"time"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

// A ProbeMode selects the probe that a running droplet must pass to count as ready.
type ProbeMode string

// The probe modes.
const (
	ProbeNone                ProbeMode = "none"
	ProbeReadyBlock          ProbeMode = "ready"                  // the group's probe, if it has one
	ProbeReadyOrBoot         ProbeMode = "ready_or_boot"          // the group's probe, or else the boot probe
	ProbeReadyOrOptionalBoot ProbeMode = "ready_or_optional_boot" // likewise, but none if the boot probe is unavailable
)

// AppliesTo reports whether the droplets of g are probed at all.
func (m ProbeMode) AppliesTo(g *api.Group, renderer *userdata.Renderer) bool {
	switch {
	case m == ProbeNone:
		return false
	case g.Ready != nil:
		return true
	case m == ProbeReadyOrOptionalBoot:
		return renderer.ExplainNoSSH(g) == ""
	}
	return m == ProbeReadyOrBoot
}

// A ProbePolicy configures an action's probes.
type ProbePolicy struct {
	Mode ProbeMode `json:"mode"`
	// ReportsBootResult makes the report show a droplet as ready or unready by its boot probe too.
	ReportsBootResult bool `json:"reports_boot_result,omitempty"`
}

// A BootPolicy selects whether a droplet must pass the boot probe, in addition to its group's probe.
type BootPolicy string

// The boot policies.
const (
	BootIgnored  BootPolicy = "ignored"  // a failed boot only ends the wait for a failing probe
	BootOptional BootPolicy = "optional" // it must pass, unless it is unavailable
	BootRequired BootPolicy = "required"
)

// A FailureAdvice selects the hints for a droplet that does not become ready.
type FailureAdvice string

// The kinds of advice.
const (
	AdviseNothing  FailureAdvice = ""         // a rollback follows
	AdviseLogs     FailureAdvice = "logs"     // read its logs
	AdviseRecreate FailureAdvice = "recreate" // also recreate it, if its user_data is the likely cause
	AdviseFinish   FailureAdvice = "finish"   // it is a restored old droplet, so finish the replace
)

// WaitReady probes a droplet until it is ready.
type WaitReady struct {
	DropletRef
	Probes ProbePolicy `json:"probes"`
	Boot   BootPolicy  `json:"boot"`
	// MayReachOldDroplet is true if the node's IP has just been on another droplet, which may still answer a probe.
	MayReachOldDroplet bool `json:"may_reach_old_droplet,omitempty"`
	// Timeout is in API time. 0 is no limit.
	Timeout time.Duration `json:"timeout,omitempty"`
	Advice  FailureAdvice `json:"advice,omitempty"`
}

// Info implements [Action].
func (a WaitReady) Info() ActionInfo { return newInfo(EffectRead, "probe.wait_ready", a.Name) }

// CheckQuorum waits until a node's group can lose the droplets with DisruptedIDs, and fails after Timeout.
type CheckQuorum struct {
	NodeRef
	Label        string        `json:"label,omitempty"`
	DisruptedIDs []int         `json:"disrupted_ids"`
	Probes       ProbePolicy   `json:"probes"`
	Timeout      time.Duration `json:"timeout"` // in API time
}

// Info implements [Action].
func (a CheckQuorum) Info() ActionInfo {
	return newInfo(EffectRead, "probe.check_quorum", a.Name, a.Label)
}

// RunDrain runs the drain of a node's group once, for the node's serving droplet.
type RunDrain struct {
	DropletRef
	// IgnoresFailure turns a failure into a note.
	IgnoresFailure bool `json:"ignores_failure,omitempty"`
}

// Info implements [Action].
func (a RunDrain) Info() ActionInfo {
	return newInfo(EffectDestroy, "probe.run_drain", strconv.Itoa(a.ID))
}

// RunLeave runs the leave of a removed node's group, once.
type RunLeave struct {
	DropletRef
	// IgnoresFailure turns a failure into a note.
	IgnoresFailure bool `json:"ignores_failure,omitempty"`
}

// Info implements [Action].
func (a RunLeave) Info() ActionInfo {
	return newInfo(EffectDestroy, "probe.run_leave", strconv.Itoa(a.ID))
}

// ProbeDroplets probes each droplet once, and adds a note for each failure.
type ProbeDroplets struct {
	Droplets []DropletRef `json:"droplets"`
	Probes   ProbePolicy  `json:"probes"`
}

// Info implements [Action].
func (ProbeDroplets) Info() ActionInfo { return newInfo(EffectRead, "probe.run_once") }

// SaveBootLog reads the boot log of a droplet that is about to be deleted. It never fails.
type SaveBootLog struct{ DropletRef }

// Info implements [Action].
func (a SaveBootLog) Info() ActionInfo { return newInfo(EffectRead, "probe.save_boot_log", a.Name) }

// ReportRestoredNode probes the droplet that a rollback has restored, and adds a note with the result. It never fails.
type ReportRestoredNode struct {
	DropletRef
	Probes  ProbePolicy   `json:"probes"`
	Timeout time.Duration `json:"timeout"` // in API time
	// OldestID is the droplet that an abort would restore.
	OldestID int `json:"oldest_id"`
	// Resume is the command that continues the rollout.
	Resume diag.Suggestion `json:"resume"`
}

// Info implements [Action].
func (a ReportRestoredNode) Info() ActionInfo {
	return newInfo(EffectRead, "probe.report_restored", a.Name)
}
