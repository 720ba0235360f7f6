package simulator

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"
)

var tagNamePattern = regexp.MustCompile(`^[a-zA-Z0-9_\-:]{1,255}$`)

// newTagHandler matches the tag name case-sensitively, as the real API does in paths.
func (s *Simulator) newTagHandler(handle func(*http.Request, *Tag) apiResponse) handlerFunc {
	return newResourceHandler(func(r *http.Request) *Tag {
		return findFirst(s.account.Tags, func(t *Tag) bool { return t.Name == r.PathValue("name") })
	}, handle)
}

// newTagRenderer returns a function that renders a tag. Resource counts are computed once for all tags.
func (s *Simulator) newTagRenderer() func(*Tag) object {
	dropletCounts := map[string]int{}
	for _, d := range s.account.Droplets {
		for _, name := range d.listVisibleTags() {
			dropletCounts[name]++
		}
	}
	volumeCounts := map[string]int{}
	for _, v := range s.account.Volumes {
		for _, name := range v.Tags {
			volumeCounts[name]++
		}
	}
	snapshotCounts := map[string]int{}
	for _, snapshot := range s.account.Snapshots {
		for _, name := range snapshot.Tags {
			snapshotCounts[name]++
		}
	}
	return func(t *Tag) object {
		return object{"name": t.Name, "resources": object{
			"count":            dropletCounts[t.Name] + volumeCounts[t.Name] + snapshotCounts[t.Name],
			"volume_snapshots": object{"count": snapshotCounts[t.Name]},
			"droplets":         object{"count": dropletCounts[t.Name]},
			"volumes":          object{"count": volumeCounts[t.Name]},
		}}
	}
}

func (s *Simulator) listTags(r *http.Request) apiResponse {
	tags := filterItems(s.account.Tags, func(t *Tag) bool { return isPast(t.ListedAt) })
	return paginate(r, "tags", tags, s.newTagRenderer())
}

func (s *Simulator) getTag(_ *http.Request, tag *Tag) apiResponse {
	return apiResponse{http.StatusOK, object{"tag": s.newTagRenderer()(tag)}}
}

func (s *Simulator) createTag(r *http.Request) apiResponse {
	req, ok := decodeBody[Tag](r)
	switch {
	case !ok || !tagNamePattern.MatchString(req.Name):
		// The tag endpoints use a different error envelope.
		return apiResponse{http.StatusBadRequest, object{
			"error": "Error validating resource tag: " + req.Name + " contains invalid characters", "messages": nil,
			"root_causes": []string{},
		}}
	case s.hasFault(TagExists) && s.account.findTag(req.Name) != nil:
		return new422Response("The tag already exists.")
	}
	tag := s.account.addTag(req.Name, s.computeListedAt())
	tag.UsableAt = s.computeLagEnd(TaggingRefused, 3*time.Second)
	return apiResponse{http.StatusCreated, object{"tag": s.newTagRenderer()(tag)}}
}

func (s *Simulator) deleteTag(_ *http.Request, tag *Tag) apiResponse {
	s.account.removeTag(tag.Name)
	return noContentResponse
}

// A taggedResource is an entry of a request that tags or untags resources.
type taggedResource struct {
	ID   string `json:"resource_id"`
	Type string `json:"resource_type"`
}

func (r taggedResource) isVolume() bool { return r.Type == "volume" }

// findTags returns the tags of resource, or nil if that does not exist.
func (a *Account) findTags(resource taggedResource) *[]string {
	if volume := a.Volume(resource.ID); volume != nil && resource.isVolume() {
		return &volume.Tags
	}
	id, _ := strconv.Atoi(resource.ID)
	if droplet := a.Droplet(id); droplet != nil && !resource.isVolume() {
		return &droplet.Tags
	}
	return nil
}

// updateResourceTags adds tag to droplets and volumes (POST) or removes it from them (DELETE).
func (s *Simulator) updateResourceTags(r *http.Request, tag *Tag) apiResponse {
	req, ok := decodeBody[struct {
		Resources []taggedResource `json:"resources"`
	}](r)
	isForbidden := func(resource taggedResource) bool {
		if resource.isVolume() {
			return !s.hasScope("block_storage:update")
		}
		return !s.hasScope("droplet:update")
	}
	switch {
	case !ok:
		return badRequestResponse
	case slices.ContainsFunc(req.Resources, isForbidden):
		return forbiddenResponse
	case r.Method == http.MethodPost && !isPast(tag.UsableAt):
		return notFoundResponse
	case s.shouldInjectFault(TaggingRefused):
		return pendingEventResponse
	}
	for _, resource := range req.Resources {
		tags := s.account.findTags(resource)
		if tags == nil {
			return notFoundResponse
		}
		*tags = deleteName(*tags, tag.Name)
		if r.Method == http.MethodPost {
			*tags = append(*tags, tag.Name)
		}
	}
	return noContentResponse
}
