package simulator

import (
	"net/http"
	"slices"
	"time"
)

// A Fault is an observed failure mode of the real API, or a possible behaviour
// that its documentation does not specify.
type Fault string

// The faults. [Faults] describes each.
const (
	ErrorBefore               Fault = "500-before"
	ErrorAfter                Fault = "500-after"
	DroppedConnection         Fault = "cut-connection"
	TruncatedBody             Fault = "cut-body"
	Hang                      Fault = "hang"
	BusyMinute                Fault = "busy-minute"
	BusyHour                  Fault = "busy-hour"
	IPCreateLimit             Fault = "ip-create-limit"
	ConcurrentCreateLimit     Fault = "ten-at-once"
	ListingLag                Fault = "listing-lag"
	LateTags                  Fault = "late-tags"
	NewIPNotFound             Fault = "new-ip-404"
	StaleIP                   Fault = "stale-ip"
	PendingEvent              Fault = "pending-event"
	ActionNotFound            Fault = "action-404"
	ActionDone                Fault = "action-done"
	ActionErrored             Fault = "action-errored"
	TryAgain                  Fault = "try-again"
	Vanish                    Fault = "vanish"
	DelayedEmptyProject       Fault = "lingering-412"
	IPStaysInProject          Fault = "ip-stays-in-project"
	ReleaseAssigned           Fault = "release-assigned"
	HiddenGPUs                Fault = "hidden-gpus"
	NoLimitFields             Fault = "no-limit-fields"
	TagExists                 Fault = "tag-exists-422"
	TaggingRefused            Fault = "tagging-refused"
	KeyLimitWithoutRetryAfter Fault = "bare-key-limit"
	StrictPorts               Fault = "strict-ports"
	NewKeyRefused             Fault = "new-key-refused"
	ShutdownIgnored           Fault = "shutdown-ignored"
	OffLate                   Fault = "off-late"
	NeverLocked               Fault = "never-locked"
	ResizePowersOn            Fault = "resize-powers-on"
	VolumeFreedLate           Fault = "volume-freed-late"
	GrowsOnlyWhenOff          Fault = "grows-only-when-off"
	ReissueIP                 Fault = "reissue-ip"
	SlowDelete                Fault = "slow-delete"
	StaleVolume               Fault = "stale-volume"
	VolumeQuota429            Fault = "volume-quota-429"
	ResizeRefused             Fault = "resize-refused"
	ModifierRole              Fault = "modifier-role"
)

// Faults maps each fault to its description. "Some" means with probability [Config.FaultRate].
var Faults = map[Fault]string{
	ErrorBefore:               "some requests get a 500 and have no effect",
	ErrorAfter:                "some requests take effect and get a 500",
	DroppedConnection:         "some requests take effect and get no response",
	TruncatedBody:             "some response bodies are truncated",
	Hang:                      "some requests take effect and then hang",
	BusyMinute:                "another client uses 235 of each minute's 250 requests",
	BusyHour:                  "only 20 requests of the hourly rate limit remain for the first 3 minutes",
	IPCreateLimit:             "at most 12 IPs can be reserved per minute",
	ConcurrentCreateLimit:     "at most 10 droplets can be created concurrently",
	ListingLag:                "new resources are missing from listings for 8 s",
	LateTags:                  "a new droplet has no tags for 8 s",
	NewIPNotFound:             "a GET of a new IP returns 404 for 20 s",
	StaleIP:                   "an IP's previous state is returned for 5 s after a reassignment or release",
	PendingEvent:              "a droplet rejects actions and deletion until it has been active for 20 s",
	ActionNotFound:            "a GET of an IP action always returns 404",
	ActionDone:                `IP actions end as "done", not "completed"`,
	ActionErrored:             `some actions end as "errored" and have no effect`,
	TryAgain:                  "some creates are rejected with a transient 422",
	Vanish:                    "some droplets are deleted by the API after an accepted create request",
	DelayedEmptyProject:       "a project delete gets a 412 for 15 s after its last IP is removed",
	IPStaysInProject:          "an assigned IP is not moved to its droplet's project",
	ReleaseAssigned:           "an assigned IP can be released",
	HiddenGPUs:                "GPU droplets are missing from listings by tag",
	NoLimitFields:             "the account response has no limit fields",
	TagExists:                 "creating a tag that exists gets a 422",
	TaggingRefused:            "a new tag cannot be used for 3 s, and some tagging requests get a transient 422",
	KeyLimitWithoutRetryAfter: "a 429 for listing SSH keys has no Retry-After",
	StrictPorts:               `a firewall rule with the ports "0" or "all" is rejected`,
	NewKeyRefused:             "a droplet cannot be created with an SSH key for 90 s after its upload",
	ShutdownIgnored:           "a droplet stays on after a shutdown",
	OffLate:                   "a droplet is reported as active for 5 s after it powers off",
	NeverLocked:               "a droplet is not reported as locked during an action",
	ResizePowersOn:            "a droplet powers on after a resize",
	VolumeFreedLate:           "a volume stays attached for 40 s after its droplet is deleted, not 4 s",
	GrowsOnlyWhenOff:          "a volume cannot be resized while its droplet is running",
	ReissueIP:                 "a released address is reused for the next reserved IP",
	SlowDelete:                "a deleted droplet is reported as unchanged for 45 s longer",
	StaleVolume:               "after a detach, a volume's droplet_ids names its previous droplet",
	VolumeQuota429:            "a request that exceeds the volume quota gets a 429, not a 403",
	ResizeRefused:             "every resize of a droplet gets a 422",
	ModifierRole:              "the token's role has no delete permission",
}

func (s *Simulator) hasFault(fault Fault) bool { return slices.Contains(s.config.Faults, fault) }

func (s *Simulator) shouldInjectFault(fault Fault) bool {
	return s.hasFault(fault) && s.random.Float64() < s.config.FaultRate
}

// computeLagEnd returns the time at which lag elapses if fault is enabled, and otherwise the zero time.
func (s *Simulator) computeLagEnd(fault Fault, lag time.Duration) time.Time {
	if !s.hasFault(fault) {
		return time.Time{}
	}
	return s.computeEndTime(lag)
}

func (s *Simulator) computeListedAt() time.Time { return s.computeLagEnd(ListingLag, 8*time.Second) }

func (s *Simulator) selectTransportFault(r *http.Request) Fault {
	if s.config.Intercept != nil {
		if fault := s.config.Intercept(r); fault != "" {
			return fault
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, fault := range []Fault{ErrorBefore, ErrorAfter, DroppedConnection, TruncatedBody, Hang} {
		if s.shouldInjectFault(fault) {
			return fault
		}
	}
	return ""
}
