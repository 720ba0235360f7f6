package simulator

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// startPendingAction starts a droplet or volume action, which takes effect after duration.
func (s *Simulator) startPendingAction(action *Action, duration time.Duration) *Action {
	action.EndsAt = s.computeEndTime(duration)
	action.ShouldFail = action.ShouldFail || s.shouldInjectFault(ActionErrored)
	s.account.Pending = append(s.account.Pending, action)
	return s.startAction(action)
}

func (s *Simulator) findPendingAction(droplet *Droplet) *Action {
	return findFirst(s.account.Pending, func(a *Action) bool { return a.DropletID == droplet.ID })
}

// hasPendingEvent reports whether droplet has an unfinished event, which makes it reject new actions.
func (s *Simulator) hasPendingEvent(droplet *Droplet) bool {
	isBeingAssigned := func(ip *IP) bool { return ip.Pending != nil && ip.Pending.DropletID == droplet.ID }
	return !isPast(s.computeCreateEndTime(droplet)) || !droplet.GoneAt.IsZero() ||
		s.findPendingAction(droplet) != nil || slices.ContainsFunc(s.account.IPs, isBeingAssigned)
}

func (s *Simulator) createDropletAction(r *http.Request, droplet *Droplet) apiResponse {
	req, ok := decodeBody[struct {
		Type string `json:"type"`
		Size string `json:"size"`
		Disk bool   `json:"disk"`
	}](r)
	profile := s.config.Profile
	size := findSize(req.Size)
	duration, isKnownType := map[string]time.Duration{
		"shutdown": profile.Shutdown, "power_off": profile.Shutdown, "power_on": profile.PowerOn,
		"resize": profile.Resize, "enable_backups": profile.Request, "disable_backups": profile.Request,
	}[req.Type]
	switch {
	case !ok || !isKnownType:
		return badRequestResponse
	case s.hasPendingEvent(droplet):
		return pendingEventResponse
	case req.Type == "power_off" && droplet.Status == "off", req.Type == "power_on" && droplet.Status == "active":
		return new422Response("Droplet is already in that state.")
	case req.Type != "resize":
	case !s.hasScope("droplet:create"):
		return forbiddenResponse
	case size == nil || !slices.Contains(size.regions, droplet.Region) || size.diskGiB < droplet.diskSize():
		return new422Response("This size is not available because it has a smaller disk.")
	case s.hasFault(ResizeRefused):
		return new422Response("This size is not available for this Droplet.")
	case droplet.Status != "off":
		return new422Response("Droplet is currently on. Please power it off to run this event.")
	case req.Disk:
		droplet.Disk = size.diskGiB
	default:
		droplet.Disk = droplet.diskSize()
	}
	action := &Action{Type: req.Type, Region: droplet.Region, DropletID: droplet.ID, TargetSize: req.Size}
	action.ShouldFail = req.Type == "shutdown" && s.hasFault(ShutdownIgnored)
	return apiResponse{http.StatusCreated, object{"action": s.renderAction(s.startPendingAction(action, duration))}}
}

func (d *Droplet) diskSize() int { return cmp.Or(d.Disk, findSize(d.Size).diskGiB) }

// completePendingActions applies the actions that have ended, and detaches the volumes of deleted droplets.
func (s *Simulator) completePendingActions(now time.Time) {
	account := &s.account
	account.Pending = slices.DeleteFunc(account.Pending, func(action *Action) bool {
		hasEnded := !now.Before(action.EndsAt)
		if hasEnded && !action.ShouldFail {
			s.applyAction(action, cmp.Or(account.Droplet(action.DropletID), &Droplet{}),
				cmp.Or(account.Volume(action.Volume), &Volume{}))
		}
		return hasEnded
	})
	for _, v := range account.Volumes {
		if v.DropletID == 0 || account.Droplet(v.DropletID) != nil {
			continue
		}
		if v.DetachAt.IsZero() {
			v.DetachAt = cmp.Or(s.computeLagEnd(VolumeFreedLate, 40*time.Second), s.computeEndTime(4*time.Second))
		} else if !now.Before(v.DetachAt) {
			s.detachVolume(v)
			v.DetachAt = time.Time{}
		}
	}
}

func (s *Simulator) applyAction(action *Action, droplet *Droplet, volume *Volume) {
	switch action.Type {
	case "shutdown", "power_off":
		droplet.Status = "off"
		if s.hasFault(OffLate) {
			droplet.ReportedActiveUntil = action.EndsAt.Add(s.scaleDuration(staleReadInterval))
		}
	case "power_on":
		droplet.Status = "active"
		droplet.ReportedActiveUntil = time.Time{}
	case "resize":
		droplet.Size = action.TargetSize
		if s.hasFault(ResizePowersOn) {
			droplet.Status = "active"
		}
	case "enable_backups", "disable_backups":
		droplet.Backups = action.Type == "enable_backups"
	case "attach_volume":
		volume.DropletID = droplet.ID
	case "detach_volume":
		s.detachVolume(volume)
	case "resize_volume":
		volume.Size, _ = strconv.Atoi(action.TargetSize)
	}
}

func (s *Simulator) detachVolume(volume *Volume) {
	if s.hasFault(StaleVolume) {
		volume.StaleDropletID = volume.DropletID
	}
	volume.DropletID = 0
}
