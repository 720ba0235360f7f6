package probe

import (
	"sync"
	"time"

	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
)

// A Recorder collects the [plan.Findings] of one run. The zero value is ready for concurrent use.
type Recorder struct {
	mu         sync.Mutex
	findings   plan.Findings
	readyTimes map[int]time.Time // when each awaited droplet became ready
}

// update calls apply with the lock held and the maps initialized.
func (r *Recorder) update(apply func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.readyTimes == nil {
		r.readyTimes = map[int]time.Time{}
		r.findings = plan.Findings{
			IsReady: map[int]bool{}, UnverifiedBoots: map[string][]string{}, BootLogs: map[string]string{},
		}
	}
	apply()
}

// Findings returns what has been recorded. No step may be running.
func (r *Recorder) Findings() plan.Findings {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.findings
}

// AddNote adds a note to the run's result.
func (r *Recorder) AddNote(note api.Diagnostic) {
	r.update(func() { r.findings.Notes = append(r.findings.Notes, note) })
}

// InvalidateResult discards the probe result of a droplet that is being shut down.
func (r *Recorder) InvalidateResult(dropletID int) {
	r.update(func() { delete(r.findings.IsReady, dropletID) })
}

// ExpireReadyTimes makes the next probe of each droplet run, even if one has just passed.
func (r *Recorder) ExpireReadyTimes() {
	r.update(func() { clear(r.readyTimes) })
}

func (r *Recorder) recordResult(dropletID int, result error) {
	r.update(func() { r.findings.IsReady[dropletID] = result == nil })
}

func (r *Recorder) recordUnverifiedBoot(node, reason string) {
	r.update(func() { r.findings.UnverifiedBoots[reason] = append(r.findings.UnverifiedBoots[reason], node) })
}

func (r *Recorder) recordBootLog(node, log string) {
	r.update(func() { r.findings.BootLogs[node] = log })
}

func (r *Recorder) recordReadyTime(dropletID int) {
	r.update(func() { r.readyTimes[dropletID] = time.Now() })
}

func (r *Recorder) getReadyTime(dropletID int) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.readyTimes[dropletID]
}
