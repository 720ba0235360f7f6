package simulator

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

type projectRequest struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	Purpose     string `json:"purpose"`
}

func (s *Simulator) newProjectHandler(handle func(*http.Request, *Project) apiResponse) handlerFunc {
	return newResourceHandler(func(r *http.Request) *Project {
		return s.account.findProject(r.PathValue("id"))
	}, handle)
}

func renderProject(project *Project) object {
	return object{
		"id": project.ID, "name": project.Name, "description": project.Description, "purpose": project.Purpose,
		"is_default": project.IsDefault, "created_at": formatTimestamp(project.CreatedAt),
	}
}

func (s *Simulator) listProjects(r *http.Request) apiResponse {
	projects := filterItems(s.account.Projects, func(p *Project) bool { return isPast(p.ListedAt) })
	return paginate(r, "projects", projects, renderProject)
}

func getProject(_ *http.Request, project *Project) apiResponse {
	return apiResponse{http.StatusOK, object{"project": renderProject(project)}}
}

func (s *Simulator) validateProjectRequest(
	req projectRequest, updatedProject *Project,
) (rejection apiResponse, isRejected bool) {
	isDuplicate := func(other *Project) bool { return other != updatedProject && other.Name == req.Name }
	switch {
	case utf8.RuneCountInString(req.Name) > 175, utf8.RuneCountInString(req.Description) > 255:
		return new422Response("name or description is too long"), true
	case slices.ContainsFunc(s.account.Projects, isDuplicate):
		return newErrorResponse(http.StatusConflict, "conflict", "name is already in use (duplicate)"), true
	}
	return apiResponse{}, false
}

func (s *Simulator) createProject(r *http.Request) apiResponse {
	req, ok := decodeBody[projectRequest](r)
	if !ok || req.Name == "" || req.Purpose == "" {
		return badRequestResponse
	}
	if rejection, isRejected := s.validateProjectRequest(req, nil); isRejected {
		return rejection
	}
	project := s.account.AddProject(req.Name, req.Description)
	project.Purpose = "Other: " + req.Purpose
	project.ListedAt = s.computeListedAt()
	return apiResponse{http.StatusCreated, object{"project": renderProject(project)}}
}

func (s *Simulator) updateProject(r *http.Request, project *Project) apiResponse {
	req, ok := decodeBody[projectRequest](r)
	if !ok {
		return badRequestResponse
	}
	if rejection, isRejected := s.validateProjectRequest(req, project); isRejected {
		return rejection
	}
	project.Name = cmp.Or(req.Name, project.Name)
	project.Description = cmp.Or(req.Description, project.Description)
	return getProject(r, project)
}

func (s *Simulator) deleteProject(_ *http.Request, project *Project) apiResponse {
	if project.IsDefault || len(s.listResourceURNs(project)) > 0 || !isPast(project.NonEmptyUntil) {
		return newErrorResponse(http.StatusPreconditionFailed, "precondition_failed",
			"cannot delete a project with resources. move or remove the resources first")
	}
	s.account.Projects = slices.DeleteFunc(s.account.Projects, func(other *Project) bool { return other == project })
	return noContentResponse
}

func (s *Simulator) listResourceURNs(project *Project) (urns []string) {
	for _, d := range s.account.Droplets {
		if d.Project == project.ID {
			urns = append(urns, "do:droplet:"+strconv.Itoa(d.ID))
		}
	}
	for _, ip := range s.account.IPs {
		if ip.Project == project.ID {
			urns = append(urns, "do:floatingip:"+ip.Address)
		}
	}
	return urns
}

func (s *Simulator) listResources(r *http.Request, project *Project) apiResponse {
	renderURN := func(urn string) object { return object{"urn": urn, "status": "ok"} }
	return paginate(r, "resources", s.listResourceURNs(project), renderURN)
}

func (s *Simulator) moveResources(r *http.Request, project *Project) apiResponse {
	req, ok := decodeBody[struct {
		Resources []string `json:"resources"`
	}](r)
	if !ok {
		return badRequestResponse
	}
	results := []object{}
	for _, urn := range req.Resources {
		id, _ := strconv.Atoi(strings.TrimPrefix(urn, "do:droplet:"))
		droplet := s.account.Droplet(id)
		ip := s.account.IP(strings.TrimPrefix(urn, "do:floatingip:"))
		status := "assigned"
		switch {
		case droplet != nil:
			droplet.Project = project.ID
			if assignedIP := s.account.FindIPByDroplet(droplet.ID); assignedIP != nil && !s.hasFault(IPStaysInProject) {
				s.moveIP(assignedIP, project.ID)
			}
		case ip == nil:
			status = "not_found"
		case ip.DropletID != 0:
			return newErrorResponse(http.StatusPreconditionFailed, "precondition_failed",
				"Cannot move a Reserved IP with an associated Droplet. Move the Droplet instead")
		default:
			s.moveIP(ip, project.ID)
		}
		results = append(results, object{"urn": urn, "status": status})
	}
	return apiResponse{http.StatusOK, object{"resources": results}}
}
