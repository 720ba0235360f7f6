package simulator

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	dropletNamePattern   = regexp.MustCompile(`^[a-zA-Z0-9]?[a-z0-9A-Z.\-]*[a-z0-9A-Z]$`)
	pendingEventResponse = new422Response("Droplet already has a pending event.")
)

// A reference is a numeric ID, a slug or a fingerprint: the API accepts a JSON number or a string.
type reference string

func (ref *reference) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(ref))
	}
	*ref = reference(data)
	return nil
}

type dropletRequest struct {
	Name       string      `json:"name"`
	Region     string      `json:"region"`
	Size       string      `json:"size"`
	Image      reference   `json:"image"`
	SSHKeys    []reference `json:"ssh_keys"`
	Tags       []string    `json:"tags"`
	VPC        string      `json:"vpc_uuid"`
	IPv6       bool        `json:"ipv6"`
	Monitoring bool        `json:"monitoring"`
	Backups    bool        `json:"backups"`
	UserData   string      `json:"user_data"`
	Volumes    []string    `json:"volumes"`
}

func (s *Simulator) newDropletHandler(handle func(*http.Request, *Droplet) apiResponse) handlerFunc {
	return newResourceHandler(func(r *http.Request) *Droplet {
		id, _ := strconv.Atoi(r.PathValue("id"))
		if droplet := s.account.Droplet(id); droplet != nil && isPast(droplet.ListedAt) {
			return droplet
		}
		return nil
	}, handle)
}

func (d *Droplet) listVisibleTags() []string {
	if !isPast(d.TaggedAt) {
		return []string{}
	}
	return cloneNonNil(d.Tags)
}

func renderNetwork(address, networkType string) object {
	return object{"ip_address": address, "netmask": "255.255.240.0", "gateway": "", "type": networkType}
}

func (s *Simulator) renderDroplet(droplet *Droplet) object {
	ipv4Networks := []object{}
	if droplet.Status != "new" {
		// The reserved IP is a second public address, and the API does not guarantee the order.
		if ip := s.account.FindIPByDroplet(droplet.ID); ip != nil {
			ipv4Networks = append(ipv4Networks, renderNetwork(ip.Address, "public"))
		}
		ipv4Networks = append(ipv4Networks,
			renderNetwork(droplet.PublicIP, "public"), renderNetwork(droplet.PrivateIP, "private"))
	}
	features := []string{"private_networking"}
	for feature, isEnabled := range map[string]bool{
		"ipv6": droplet.IPv6, "monitoring": droplet.Monitoring, "backups": droplet.Backups,
	} {
		if isEnabled {
			features = append(features, feature)
		}
	}
	slices.Sort(features)
	volumeIDs := []string{}
	if s.hasScope("block_storage:read") { // without the scope, the API returns an empty list and no error
		for _, v := range s.account.ListVolumesByDroplet(droplet.ID) {
			volumeIDs = append(volumeIDs, v.ID)
		}
	}
	size := findSize(droplet.Size)
	status := droplet.Status
	if !isPast(droplet.ReportedActiveUntil) {
		status = "active"
	}
	isLocked := s.findPendingAction(droplet) != nil && !s.hasFault(NeverLocked)
	createdAt := formatTimestamp(droplet.CreatedAt)
	return object{
		"id": droplet.ID, "name": droplet.Name, "status": status, "locked": isLocked, "created_at": createdAt,
		"memory": size.memoryGiB * 1024, "vcpus": size.vcpus, "disk": droplet.diskSize(),
		"size_slug": droplet.Size, "size": renderSize(size), "image": renderImage(s.account.findImage(droplet.Image)),
		"region": renderRegion(droplet.Region), "vpc_uuid": droplet.VPC, "features": features,
		"tags": droplet.listVisibleTags(), "networks": object{"v4": ipv4Networks, "v6": []object{}},
		"backup_ids": []int{}, "snapshot_ids": []int{}, "volume_ids": volumeIDs,
		"next_backup_window": object{"start": createdAt, "end": createdAt},
	}
}

func (s *Simulator) listDroplets(r *http.Request) apiResponse {
	query := r.URL.Query()
	tag := query.Get("tag_name")
	name := query.Get("name")
	isGPUQuery := query.Get("type") == "gpus"
	hasOtherFilter := name != "" || query.Has("type")
	if tag != "" && hasOtherFilter {
		return new422Response("tag_name cannot be combined with name or type")
	}
	return paginate(r, "droplets", filterItems(s.account.Droplets, func(d *Droplet) bool {
		switch {
		case !isPast(d.ListedAt), name != "" && !strings.EqualFold(name, d.Name):
			return false
		case tag != "":
			isListable := !isGPU(d.Size) || !s.hasFault(HiddenGPUs)
			return slices.Contains(d.listVisibleTags(), tag) && isListable
		default:
			return isGPU(d.Size) == isGPUQuery
		}
	}), s.renderDroplet)
}

func (s *Simulator) getDroplet(_ *http.Request, droplet *Droplet) apiResponse {
	return apiResponse{http.StatusOK, object{"droplet": s.renderDroplet(droplet)}}
}

func (s *Simulator) findKey(ref reference) *Key {
	return findFirst(s.account.Keys, func(k *Key) bool {
		return strconv.Itoa(k.ID) == string(ref) || k.Fingerprint == string(ref)
	})
}

func (req dropletRequest) findVPC() *vpc {
	return findFirst(vpcs, func(v *vpc) bool {
		isSelected := req.VPC == "" || v.id == req.VPC
		return v.region == req.Region && isSelected
	})
}

// validateDropletRequest returns the error message for an invalid create request, or "" if req is valid.
func (s *Simulator) validateDropletRequest(req dropletRequest) string {
	size := findSize(req.Size)
	image := s.account.findImage(string(req.Image))
	bootingCount := len(filterItems(s.account.Droplets, func(d *Droplet) bool { return d.Status == "new" }))
	switch {
	case !dropletNamePattern.MatchString(req.Name) || len(req.Name) > 255:
		return "Only valid hostname characters are allowed. (a-z, A-Z, 0-9, . and -)"
	case !slices.Contains(availableRegions, req.Region):
		return req.Region + " is unavailable."
	case size == nil || !slices.Contains(size.regions, req.Region):
		return "Size is not available in this region."
	case image == nil || !slices.Contains(image.Regions, req.Region):
		return "You specified an invalid image for Droplet creation."
	case image.MinDiskGiB > size.diskGiB:
		return "Cannot create a droplet with a smaller disk than the image."
	case req.findVPC() == nil:
		return "The VPC does not exist in this region."
	case slices.ContainsFunc(req.SSHKeys, func(ref reference) bool {
		return s.findKey(ref) == nil || !isPast(s.findKey(ref).UsableAt)
	}):
		return fmt.Sprint(req.SSHKeys, " are invalid key identifiers for Droplet creation.")
	case slices.ContainsFunc(req.Tags, func(tag string) bool { return !tagNamePattern.MatchString(tag) }):
		return "A tag contains invalid characters."
	case s.hasInvalidVolumes(req):
		return "Invalid volume allocations"
	case len(req.UserData) > 64<<10:
		return "user_data is too large."
	case len(s.account.Droplets) >= s.config.DropletLimit:
		return "creating this/these droplet(s) will exceed your droplet limit"
	case s.hasFault(ConcurrentCreateLimit) && bootingCount >= 10, s.shouldInjectFault(TryAgain):
		return "The droplet could not be created. Please try again."
	}
	return ""
}

func (s *Simulator) createDroplet(r *http.Request) apiResponse {
	req, ok := decodeBody[dropletRequest](r)
	if !ok {
		return badRequestResponse
	}
	if len(req.Tags) > 0 && !s.hasScope("tag:create") {
		return newErrorResponse(http.StatusForbidden, "forbidden",
			"You are missing the required permission tag:create.")
	}
	if message := s.validateDropletRequest(req); message != "" {
		return new422Response(message)
	}

	for _, tag := range req.Tags {
		s.account.addTag(tag, s.computeListedAt())
	}
	droplet := s.account.AddDroplet(req.Name, req.Tags...)
	droplet.Status = "new"
	droplet.Region = req.Region
	droplet.Size = req.Size
	droplet.Image = string(req.Image)
	droplet.VPC = req.findVPC().id
	droplet.IPv6 = req.IPv6
	droplet.Monitoring = req.Monitoring
	droplet.Backups = req.Backups
	droplet.UserData = req.UserData
	for _, ref := range req.SSHKeys {
		droplet.SSHKeys = append(droplet.SSHKeys, s.findKey(ref).Name)
	}
	for _, id := range req.Volumes {
		s.account.Volume(id).DropletID = droplet.ID
	}
	bootDuration, _, _ := s.Durations(droplet.Name)
	droplet.ListedAt = s.computeListedAt()
	droplet.TaggedAt = s.computeLagEnd(LateTags, 8*time.Second)
	droplet.ActiveAt = s.computeEndTime(bootDuration)
	// The real API has accepted user_data with a character above U+FFFF and then deleted the droplet.
	if s.shouldInjectFault(Vanish) || strings.ContainsFunc(req.UserData, func(r rune) bool { return r > 0xffff }) {
		droplet.GoneAt = s.computeEndTime(bootDuration / 4)
	}

	action := s.startAction(&Action{
		Type: "create", Region: droplet.Region, DropletID: droplet.ID, EndsAt: s.computeCreateEndTime(droplet),
	})
	link := object{"id": action.ID, "rel": "create", "href": fmt.Sprintf("http://%s/v2/actions/%d", r.Host, action.ID)}
	body := object{"droplet": s.renderDroplet(droplet), "links": object{"actions": []object{link}}}
	return apiResponse{http.StatusAccepted, body}
}

// computeCreateEndTime returns the end time of droplet's create event.
func (s *Simulator) computeCreateEndTime(droplet *Droplet) time.Time {
	if s.hasFault(PendingEvent) {
		return droplet.ActiveAt.Add(s.scaleDuration(20 * time.Second))
	}
	return droplet.ActiveAt
}

func (s *Simulator) deleteDroplet(_ *http.Request, droplet *Droplet) apiResponse {
	hasPendingCreate := s.hasFault(PendingEvent) && !isPast(s.computeCreateEndTime(droplet))
	if hasPendingCreate || s.findPendingAction(droplet) != nil {
		return pendingEventResponse
	}
	if droplet.GoneAt.IsZero() {
		s.account.recordDetachWhileRunning(droplet)
		_, _, deleteDuration := s.Durations(droplet.Name)
		if s.hasFault(SlowDelete) {
			deleteDuration += 45 * time.Second
		}
		droplet.GoneAt = s.computeEndTime(deleteDuration)
	}
	return noContentResponse
}

func (s *Simulator) listDropletActions(r *http.Request, droplet *Droplet) apiResponse {
	actions := filterItems(s.account.Actions, func(a *Action) bool { return a.IP == "" && a.DropletID == droplet.ID })
	return paginate(r, "actions", actions, s.renderAction)
}
