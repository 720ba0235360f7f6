package simulator

import (
	"cmp"
	"encoding/binary"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"
)

// An ipResourceName is "reserved_ip" or "floating_ip", which are aliases in the API.
type ipResourceName string

const staleReadInterval = 5 * time.Second

var ipLockedResponse = new422Response("The floating IP already has a pending event.")

func (s *Simulator) newIPHandler(handle func(*http.Request, *IP) apiResponse) handlerFunc {
	return newResourceHandler(func(r *http.Request) *IP {
		if ip := s.account.IP(r.PathValue("ip")); ip != nil && isPast(ip.ReadableAt) {
			return ip
		}
		return nil
	}, handle)
}

func (s *Simulator) renderIP(ip *IP) object {
	fields := object{"ip": ip.Address, "region": renderRegion(ip.Region), "locked": ip.Pending != nil, "droplet": nil}
	assignedDropletID := ip.DropletID
	if !isPast(ip.StaleUntil) {
		assignedDropletID = ip.StaleDropletID
	}
	// Without the scope, the API omits the field and returns no error.
	if droplet := s.account.Droplet(assignedDropletID); droplet != nil && s.hasScope("droplet:read") {
		fields["droplet"] = s.renderDroplet(droplet)
	}
	if s.hasScope("project:read") {
		fields["project_id"] = ip.Project
	}
	return fields
}

func (s *Simulator) listReadableIPs() []*IP {
	ips := slices.Concat(s.account.IPs, s.account.Released)
	return filterItems(ips, func(ip *IP) bool { return isPast(ip.ReadableAt) })
}

func (s *Simulator) listIPs(r *http.Request, resourceName ipResourceName) apiResponse {
	ips := filterItems(s.listReadableIPs(), func(ip *IP) bool { return isPast(ip.ListedAt) })
	return paginate(r, string(resourceName)+"s", ips, s.renderIP)
}

func (s *Simulator) getIP(r *http.Request, resourceName ipResourceName) apiResponse {
	if ip := findFirst(s.listReadableIPs(), func(ip *IP) bool { return ip.Address == r.PathValue("ip") }); ip != nil {
		return apiResponse{http.StatusOK, object{string(resourceName): s.renderIP(ip)}}
	}
	return notFoundResponse
}

func (s *Simulator) reserveIP(r *http.Request, resourceName ipResourceName) apiResponse {
	req, ok := decodeBody[struct {
		Region  string `json:"region"`
		Project string `json:"project_id"`
	}](r)
	project := s.account.findProject(cmp.Or(req.Project, "default"))
	switch {
	case !ok:
		return badRequestResponse
	case !slices.Contains(availableRegions, req.Region):
		return new422Response(req.Region + " is unavailable.")
	case project == nil:
		return notFoundResponse
	case len(s.account.IPs) >= s.config.IPLimit:
		return new422Response("Reserving this IP will exceed your Reserved IP limit.")
	}
	account := &s.account
	ip := account.AddIP(req.Region)
	if s.hasFault(ReissueIP) && len(account.ReleasedAddresses) > 0 {
		ip.Address = account.ReleasedAddresses[0]
		account.ReleasedAddresses = account.ReleasedAddresses[1:]
		account.Released = filterItems(account.Released, func(old *IP) bool { return old.Address != ip.Address })
	}
	ip.Project = project.ID
	ip.ListedAt = s.computeListedAt()
	ip.ReadableAt = s.computeLagEnd(NewIPNotFound, 20*time.Second)
	return apiResponse{http.StatusAccepted, object{string(resourceName): s.renderIP(ip), "links": object{}}}
}

func (s *Simulator) releaseIP(_ *http.Request, ip *IP) apiResponse {
	switch {
	case ip.Pending != nil:
		return ipLockedResponse
	case ip.DropletID != 0 && !s.hasFault(ReleaseAssigned):
		return new422Response("An assigned reserved IP cannot be released.")
	}
	s.account.RemoveIP(ip.Address)
	s.moveIP(ip, ip.Project)
	ip.StaleUntil = s.computeLagEnd(StaleIP, staleReadInterval)
	ip.StaleDropletID = 0
	s.account.Released = append(s.account.Released, ip)
	return noContentResponse
}

func (s *Simulator) createIPAction(r *http.Request, ip *IP) apiResponse {
	req, ok := decodeBody[struct {
		Type      string `json:"type"`
		DropletID int    `json:"droplet_id"`
	}](r)
	isUnknownType := req.Type != "assign" && req.Type != "unassign"
	if !ok || isUnknownType {
		return badRequestResponse
	}
	if ip.Pending != nil {
		return ipLockedResponse
	}
	droplet := s.account.Droplet(req.DropletID)
	if req.Type == "unassign" {
		droplet = s.account.Droplet(ip.DropletID)
		if droplet == nil {
			return new422Response("The reserved IP is not assigned to a Droplet.")
		}
		req.DropletID = 0
	} else if rejection, isRejected := s.validateAssignment(ip, droplet); isRejected {
		return rejection
	}
	_, duration, _ := s.Durations(droplet.Name)
	ip.Pending = s.startAction(&Action{
		Type: req.Type + "_ip", Region: ip.Region, IP: ip.Address, DropletID: req.DropletID,
		ShouldFail: s.shouldInjectFault(ActionErrored), EndsAt: s.computeEndTime(duration),
	})
	return apiResponse{http.StatusCreated, object{"action": s.renderAction(ip.Pending)}}
}

func (s *Simulator) validateAssignment(ip *IP, droplet *Droplet) (rejection apiResponse, isRejected bool) {
	switch {
	case droplet == nil:
		return notFoundResponse, true
	case droplet.Region != ip.Region:
		return new422Response("The Droplet is in another region."), true
	case s.hasPendingEvent(droplet):
		return pendingEventResponse, true
	case s.account.FindIPByDroplet(droplet.ID) != nil: // even if the assigned IP is ip
		return new422Response("Droplet is already assigned to another reserved IP."), true
	}
	return apiResponse{}, false
}

func (s *Simulator) completeIPAction(ip *IP) {
	action := ip.Pending
	ip.Pending = nil
	droplet := s.account.Droplet(action.DropletID)
	isDropletDeleted := action.DropletID != 0 && droplet == nil
	if action.ShouldFail || isDropletDeleted {
		return
	}
	if s.hasFault(StaleIP) {
		ip.StaleUntil = action.EndsAt.Add(s.scaleDuration(staleReadInterval))
		ip.StaleDropletID = ip.DropletID
	}
	ip.DropletID = action.DropletID
	if droplet != nil && !s.hasFault(IPStaysInProject) {
		s.moveIP(ip, droplet.Project)
	}
}

func (s *Simulator) moveIP(ip *IP, projectID string) {
	if previousProject := s.account.findProject(ip.Project); previousProject != nil {
		previousProject.NonEmptyUntil = s.computeLagEnd(DelayedEmptyProject, 15*time.Second)
	}
	ip.Project = projectID
}

func (s *Simulator) startAction(action *Action) *Action {
	action.ID = s.account.allocateSerial()
	action.StartedAt = time.Now()
	s.account.Actions = append(s.account.Actions, action)
	return action
}

func (s *Simulator) renderAction(action *Action) object {
	fields := object{
		"id": action.ID, "type": action.Type, "status": "in-progress",
		"started_at": formatTimestamp(action.StartedAt), "completed_at": nil,
		"resource_id": action.DropletID, "resource_type": "droplet",
		"region": renderRegion(action.Region), "region_slug": action.Region,
	}
	if action.IP != "" {
		fields["resource_id"] = binary.BigEndian.Uint32(netip.MustParseAddr(action.IP).AsSlice())
		fields["resource_type"] = "floating_ip"
	}
	if isPast(action.EndsAt) {
		fields["status"] = "completed"
		fields["completed_at"] = formatTimestamp(action.EndsAt)
		if action.ShouldFail {
			fields["status"] = "errored"
		} else if action.IP != "" && s.hasFault(ActionDone) {
			fields["status"] = "done"
		}
	}
	return fields
}

func (s *Simulator) getAction(r *http.Request) apiResponse {
	action := findFirst(s.account.Actions, func(a *Action) bool { return strconv.Itoa(a.ID) == r.PathValue("action") })
	isHidden := action != nil && action.IP != "" && s.hasFault(ActionNotFound)
	if action == nil || isHidden {
		return notFoundResponse
	}
	return apiResponse{http.StatusOK, object{"action": s.renderAction(action)}}
}
