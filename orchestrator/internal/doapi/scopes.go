package doapi

import (
	"net/http"
	"path"
	"strings"
)

// An endpointScope is the token scope that one endpoint needs.
type endpointScope struct {
	method      string
	pathPattern string // below /v2/, in the syntax of [path.Match]
	scope       string // as in the OpenAPI spec's security requirement
	extraScopes string // hint text for additional scopes that some requests to the endpoint need
}

// endpointScopes lists every endpoint that flotilla calls.
var endpointScopes = []endpointScope{
	{"GET", "account", "account:read", ""},
	{"GET", "account/keys", "ssh_key:read", ""},
	{"POST", "account/keys", "ssh_key:create", ""},
	{"GET", "account/resource_limits", "limits:read", ""},
	{"GET", "regions", "regions:read", ""},
	{"GET", "sizes", "sizes:read", ", with regions:read"},
	{"GET", "images", "image:read", ""},
	{"GET", "images/*", "image:read", ""},
	{"GET", "vpcs", "vpc:read", ""},

	{"GET", "droplets", "droplet:read", ""},
	{"POST", "droplets", "droplet:create", ", with tag:create"},
	{"GET", "droplets/*", "droplet:read", ""},
	{"DELETE", "droplets/*", "droplet:delete", ""},
	{"GET", "droplets/*/actions", "droplet:read", ""},
	{"POST", "droplets/*/actions", "droplet:update", ", and for a resize droplet:create"},

	{"GET", "volumes", "block_storage:read", ""},
	{"POST", "volumes", "block_storage:create", ""},
	{"GET", "volumes/*", "block_storage:read", ""},
	{"DELETE", "volumes/*", "block_storage:delete", ""},
	{"POST", "volumes/*/actions", "block_storage_action:create", ""},

	{"GET", "snapshots", "snapshot:read", ""},
	{"POST", "volumes/*/snapshots", "block_storage_snapshot:create", ", with tag:create"},
	{"DELETE", "volumes/snapshots/*", "block_storage_snapshot:delete", ""},
	{"GET", "reserved_ips", "reserved_ip:read", ""},
	{"POST", "reserved_ips", "reserved_ip:create", ""},
	{"GET", "reserved_ips/*", "reserved_ip:read", ""},
	{"DELETE", "reserved_ips/*", "reserved_ip:delete", ""},
	{"POST", "reserved_ips/*/actions", "reserved_ip:update", ""},

	{"GET", "projects", "project:read", ""},
	{"POST", "projects", "project:create", ""},
	{"GET", "projects/*", "project:read", ""},
	{"PATCH", "projects/*", "project:update", ""},
	{"DELETE", "projects/*", "project:delete", ""},
	{"GET", "projects/*/resources", "project:read", ""},
	{"POST", "projects/*/resources", "project:assign_resource", ""},

	{"GET", "tags", "tag:read", ""},
	{"POST", "tags", "tag:create", ""},
	{"DELETE", "tags/*", "tag:delete", ""},
	{"POST", "tags/*/resources", "tag:create", " and the scope droplet:update, or for a volume block_storage:update"},
	{"DELETE", "tags/*/resources", "tag:delete", " and the scope droplet:update, or for a volume block_storage:update"},

	{"GET", "firewalls", "firewall:read", ""},
	{"POST", "firewalls", "firewall:create", ""},
	{"PUT", "firewalls/*", "firewall:update", ""},
	{"DELETE", "firewalls/*", "firewall:delete", ""},
}

// explainForbidden returns the hint for a 403 response to request.
func explainForbidden(request *http.Request) string {
	_, requestPath, _ := strings.Cut(request.URL.Path, "/v2/")
	requirement := "the token needs the scope for " + request.Method + " " + request.URL.Path
	for _, endpoint := range endpointScopes {
		isMatch, _ := path.Match(endpoint.pathPattern, requestPath) // the patterns are valid
		if isMatch && endpoint.method == request.Method {
			requirement = "the token needs the scope " + endpoint.scope + endpoint.extraScopes
		}
	}
	if request.Method == http.MethodDelete {
		requirement += ", and its user the role Member or Owner, since a Modifier cannot delete"
	}
	return requirement + "; if it has these permissions, check the account for an unpaid invoice"
}
