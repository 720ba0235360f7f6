package planner

import (
	"slices"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// maxMoveBatchSize limits the droplets in one request that moves them to a project.
const maxMoveBatchSize = 50

func findGroupProject(cluster *state.Resolved, g *api.Group) (project godo.Project, exists bool) {
	if g.Project == "" {
		return project, false
	}
	return cluster.Listings.FindProject(g.Project)
}

// checkProjectName rejects the plan if an unowned project has that name.
func (d *draft) checkProjectName(name string) {
	if project, _ := d.cluster.Listings.FindProject(name); project.Name == name && project.ID != d.cluster.ProjectID {
		d.addError(store.NewNameTakenError("project", name).WithHint("rename it, or the cluster"))
	}
}

// checkProjects rejects each group that names a project which it cannot use.
func (d *draft) checkProjects() {
	for _, g := range state.ListGroups(d.cluster.Nodes) {
		switch project, exists := findGroupProject(d.cluster, g); {
		case g.Project == "":
		case !exists:
			projects := lists.SortedValues(d.cluster.Listings.Projects)
			d.addError(state.NewGroupError(diag.ResourceNotFound, g, "there is no project %q", g.Project).
				WithClosestMatch(g.Project, lists.Map(projects,
					func(project godo.Project) string { return project.Name })))
		case store.IsInternalProject(project.Description):
			d.addError(state.NewGroupError(diag.ResourceUnavailable, g, "project %q is for flotilla's own records",
				g.Project).
				WithHint("choose another project"))
		}
	}
}

func (d *draft) isInProject(u *nodeUpdate, project godo.Project) bool {
	resources := d.cluster.Listings.Catalog.ProjectResources[project.ID]
	return !u.waitsForCreation() && resources[godo.Droplet{ID: u.droplet.ID}.URN()].URN != ""
}

func newProjectMove(project godo.Project, updates ...*nodeUpdate) plan.MoveToProject {
	return plan.MoveToProject{
		Label: updates[0].node.Name, ProjectID: project.ID, ProjectName: project.Name,
		Droplets: lists.Map(updates, (*nodeUpdate).getDropletRef),
	}
}

// planProjectMove moves the droplet of u to its group's project, as a branch of steps.
func (d *draft) planProjectMove(steps *plan.Sequence, u *nodeUpdate) {
	if project, exists := findGroupProject(d.cluster, u.node.GroupSpec); exists {
		steps.AddParallel(newProjectMove(project, u))
	}
}

// planProjectMoves moves the droplets of startups that are not in their group's project, in batches.
func (d *draft) planProjectMoves(startups []*nodeUpdate) {
	for _, g := range state.ListGroups(d.cluster.Nodes) {
		project, exists := findGroupProject(d.cluster, g)
		if !exists {
			continue
		}
		updates := lists.Filter(startups, func(u *nodeUpdate) bool {
			return u.node.GroupSpec == g && !d.isInProject(u, project)
		})
		for batch := range slices.Chunk(updates, maxMoveBatchSize) {
			var changes []*api.Change
			for _, u := range batch {
				if !u.waitsForCreation() {
					changes = append(changes, newChange(api.OpMove, api.ReasonDiffers, u.node.Name, 0,
						"to project %s", g.Project))
				}
			}
			d.steps.AddParallel(newProjectMove(project, batch...), changes...)
		}
	}
	d.steps.Join()
}
