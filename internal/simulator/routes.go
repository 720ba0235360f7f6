package simulator

import (
	"net/http"
	"slices"
)

type handlerFunc func(*http.Request) apiResponse

func (s *Simulator) newRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	addRoute := func(pattern, scope string, handle handlerFunc) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			isForbiddenByRole := r.Method == http.MethodDelete && s.hasFault(ModifierRole)
			if !s.hasScope(scope) || isForbiddenByRole {
				forbiddenResponse.writeTo(w)
				return
			}
			handle(r).writeTo(w)
		})
	}
	addRoute("/", "", func(*http.Request) apiResponse { return notFoundResponse })
	addRoute("GET /simulator/account", "", func(*http.Request) apiResponse {
		return apiResponse{http.StatusOK, object{"account": &s.account}}
	})

	addRoute("GET /v2/account", "account:read", s.getAccount)
	addRoute("GET /v2/account/resource_limits", "limits:read", s.listResourceLimits)
	addRoute("GET /v2/account/keys", "ssh_key:read", s.listKeys)
	addRoute("POST /v2/account/keys", "ssh_key:create", s.createKey)
	addRoute("GET /v2/regions", "regions:read", listRegions)
	addRoute("GET /v2/sizes", "sizes:read", listSizes)
	addRoute("GET /v2/images", "image:read", s.listImages)
	addRoute("GET /v2/images/{id}", "image:read", s.getImage)
	addRoute("GET /v2/vpcs", "vpc:read", listVPCs)
	addRoute("GET /v2/actions/{action}", "actions:read", s.getAction)

	addRoute("GET /v2/droplets", "droplet:read", s.listDroplets)
	addRoute("POST /v2/droplets", "droplet:create", s.createDroplet)
	addRoute("GET /v2/droplets/{id}", "droplet:read", s.newDropletHandler(s.getDroplet))
	addRoute("DELETE /v2/droplets/{id}", "droplet:delete", s.newDropletHandler(s.deleteDroplet))
	addRoute("GET /v2/droplets/{id}/actions", "droplet:read", s.newDropletHandler(s.listDropletActions))
	addRoute("POST /v2/droplets/{id}/actions", "droplet:update", s.newDropletHandler(s.createDropletAction))
	addRoute("GET /v2/droplets/{id}/actions/{action}", "droplet:read", s.getAction)

	addRoute("GET /v2/volumes", "block_storage:read", s.listVolumes)
	addRoute("POST /v2/volumes", "block_storage:create", s.createVolume)
	addRoute("GET /v2/volumes/{id}", "block_storage:read", s.newVolumeHandler(getVolume))
	addRoute("DELETE /v2/volumes/{id}", "block_storage:delete", s.newVolumeHandler(s.deleteVolume))
	addRoute("POST /v2/volumes/{id}/actions", "block_storage_action:create", s.newVolumeHandler(s.createVolumeAction))
	addRoute("GET /v2/volumes/{id}/actions/{action}", "block_storage_action:read", s.getAction)

	addRoute("GET /v2/snapshots", "snapshot:read", s.listSnapshots)
	addRoute("POST /v2/volumes/{id}/snapshots", "block_storage_snapshot:create", s.newVolumeHandler(s.createSnapshot))
	addRoute("DELETE /v2/volumes/snapshots/{id}", "block_storage_snapshot:delete", s.deleteSnapshot)

	for _, resourceName := range []ipResourceName{"reserved_ip", "floating_ip"} {
		path := "/v2/" + string(resourceName) + "s"
		addRoute("GET "+path, "reserved_ip:read", func(r *http.Request) apiResponse {
			return s.listIPs(r, resourceName)
		})
		addRoute("POST "+path, "reserved_ip:create", func(r *http.Request) apiResponse {
			return s.reserveIP(r, resourceName)
		})
		addRoute("GET "+path+"/{ip}", "reserved_ip:read", func(r *http.Request) apiResponse {
			return s.getIP(r, resourceName)
		})
		addRoute("DELETE "+path+"/{ip}", "reserved_ip:delete", s.newIPHandler(s.releaseIP))
		addRoute("POST "+path+"/{ip}/actions", "reserved_ip:update", s.newIPHandler(s.createIPAction))
		addRoute("GET "+path+"/{ip}/actions/{action}", "reserved_ip:read", s.getAction)
	}

	addRoute("GET /v2/projects", "project:read", s.listProjects)
	addRoute("POST /v2/projects", "project:create", s.createProject)
	addRoute("GET /v2/projects/{id}", "project:read", s.newProjectHandler(getProject))
	addRoute("PATCH /v2/projects/{id}", "project:update", s.newProjectHandler(s.updateProject))
	addRoute("DELETE /v2/projects/{id}", "project:delete", s.newProjectHandler(s.deleteProject))
	addRoute("GET /v2/projects/{id}/resources", "project:read", s.newProjectHandler(s.listResources))
	addRoute("POST /v2/projects/{id}/resources", "project:assign_resource", s.newProjectHandler(s.moveResources))

	addRoute("GET /v2/tags", "tag:read", s.listTags)
	addRoute("POST /v2/tags", "tag:create", s.createTag)
	addRoute("GET /v2/tags/{name}", "tag:read", s.newTagHandler(s.getTag))
	addRoute("DELETE /v2/tags/{name}", "tag:delete", s.newTagHandler(s.deleteTag))
	addRoute("POST /v2/tags/{name}/resources", "tag:create", s.newTagHandler(s.updateResourceTags))
	addRoute("DELETE /v2/tags/{name}/resources", "tag:delete", s.newTagHandler(s.updateResourceTags))

	addRoute("GET /v2/firewalls", "firewall:read", s.listFirewalls)
	addRoute("POST /v2/firewalls", "firewall:create", s.createFirewall)
	addRoute("GET /v2/firewalls/{id}", "firewall:read", s.newFirewallHandler(getFirewall))
	addRoute("PUT /v2/firewalls/{id}", "firewall:update", s.newFirewallHandler(s.updateFirewall))
	addRoute("DELETE /v2/firewalls/{id}", "firewall:delete", s.newFirewallHandler(s.deleteFirewall))
	return mux
}

func (s *Simulator) hasScope(scope string) bool {
	return !slices.Contains(s.config.MissingScopes, scope)
}

// newResourceHandler returns a handler that calls handle with the result of findResource, or responds 404 if it is nil.
func newResourceHandler[T any](
	findResource func(*http.Request) *T, handle func(*http.Request, *T) apiResponse,
) handlerFunc {
	return func(r *http.Request) apiResponse {
		resource := findResource(r)
		if resource == nil {
			return notFoundResponse
		}
		return handle(r, resource)
	}
}
