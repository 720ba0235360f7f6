package simulator

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

type dropletSize struct {
	slug             string
	vcpus, memoryGiB int
	diskGiB          int
	monthlyPrice     float64
	regions          []string
}

type vpc struct{ id, name, region string }

// unavailableRegion is listed, but droplets cannot be created in it.
const unavailableRegion = "sfo1"

var (
	availableRegions = []string{
		"ams3", "blr1", "fra1", "lon1", "nyc1", "nyc2", "nyc3", "sfo2", "sfo3", "sgp1", "syd1", "tor1",
	}

	sizes = []*dropletSize{
		{"s-1vcpu-512mb-10gb", 1, 1, 10, 4, []string{"ams3", "fra1", "nyc1", "sfo3", "sgp1", "syd1"}},
		{"s-1vcpu-1gb", 1, 1, 25, 6, availableRegions},
		{"s-1vcpu-2gb", 1, 2, 50, 12, availableRegions},
		{"s-2vcpu-2gb", 2, 2, 60, 18, availableRegions},
		{"s-2vcpu-4gb", 2, 4, 80, 24, availableRegions},
		{"s-4vcpu-8gb", 4, 8, 160, 48, availableRegions},
		{"s-8vcpu-16gb", 8, 16, 320, 96, availableRegions},
		{"c-2", 2, 4, 25, 42, availableRegions},
		{"g-2vcpu-8gb", 2, 8, 25, 63, availableRegions},
		{"m-2vcpu-16gb", 2, 16, 50, 84, availableRegions},
		{"gpu-h100x1-80gb", 20, 240, 720, 2522.16, []string{"nyc2", "tor1"}},
	}

	vpcs = newVPCs()
)

func newVPCs() []*vpc {
	var networks []*vpc
	for i, region := range availableRegions {
		networks = append(networks, &vpc{formatUUID(0xd00 + i), "default-" + region, region})
	}
	return append(networks, &vpc{formatUUID(0xe00), "private-nyc3", "nyc3"})
}

func findSize(slug string) *dropletSize {
	return findFirst(sizes, func(s *dropletSize) bool { return s.slug == slug })
}

func isGPU(size string) bool { return strings.HasPrefix(size, "gpu-") }

func renderRegion(slug string) object {
	sizeSlugs := []string{}
	for _, s := range sizes {
		if slices.Contains(s.regions, slug) {
			sizeSlugs = append(sizeSlugs, s.slug)
		}
	}
	features := []string{"backups", "ipv6", "metadata"}
	if slug != regionWithoutVolumes {
		features = append(features, "storage")
	}
	return object{
		"slug": slug, "name": strings.ToUpper(slug), "available": slug != unavailableRegion,
		"sizes": sizeSlugs, "features": features,
	}
}

func renderSize(s *dropletSize) object {
	return object{
		"slug": s.slug, "vcpus": s.vcpus, "memory": s.memoryGiB * 1024, "disk": s.diskGiB, "transfer": 1.0,
		"price_monthly": s.monthlyPrice, "price_hourly": s.monthlyPrice / 672,
		"regions": s.regions, "available": true, "description": "Basic",
	}
}

func listRegions(r *http.Request) apiResponse {
	return paginate(r, "regions", append(cloneNonNil(availableRegions), unavailableRegion), renderRegion)
}

func listSizes(r *http.Request) apiResponse { return paginate(r, "sizes", sizes, renderSize) }

func listVPCs(r *http.Request) apiResponse {
	return paginate(r, "vpcs", vpcs, func(v *vpc) object {
		return object{
			"id": v.id, "name": v.name, "region": v.region, "default": v.name == "default-"+v.region,
			"ip_range": "10.108.0.0/16",
		}
	})
}

func (s *Simulator) getAccount(*http.Request) apiResponse {
	account := object{
		"email": "simulated@example.com", "uuid": formatUUID(0), "email_verified": true,
		"status": "active", "status_message": "", "team": object{"uuid": formatUUID(0), "name": "Simulated"},
	}
	if !s.hasFault(NoLimitFields) {
		account["droplet_limit"] = s.config.DropletLimit
		account["volume_limit"] = s.config.VolumeLimit
		account["floating_ip_limit"] = s.config.IPLimit
		account["reserved_ip_limit"] = s.config.IPLimit
	}
	return apiResponse{http.StatusOK, object{"account": account}}
}

func (s *Simulator) listResourceLimits(r *http.Request) apiResponse {
	if s.hasFault(NoLimitFields) {
		return notFoundResponse
	}
	limits := []object{
		{"product": "droplet", "resource": "droplet_count", "unit": "count", "limit": s.config.DropletLimit},
		{
			"product": "volume", "resource": "volume_global_capacity_bytes", "unit": "bytes",
			"limit": int64(s.config.VolumeCapacity) << 30,
		},
	}
	return paginate(r, "resource_limits", limits, func(limit object) object { return limit })
}

func renderKey(k *Key) object {
	return object{"id": k.ID, "name": k.Name, "fingerprint": k.Fingerprint, "public_key": k.PublicKey}
}

func (s *Simulator) listKeys(r *http.Request) apiResponse {
	return paginate(r, "ssh_keys", s.account.Keys, renderKey)
}

func (s *Simulator) createKey(r *http.Request) apiResponse {
	body, ok := decodeBody[Key](r)
	if !ok {
		return badRequestResponse
	}
	key := s.account.AddKey(body.Name, body.PublicKey)
	if key == nil {
		return new422Response("Key invalid type")
	}
	if s.findKey(reference(key.Fingerprint)) != key {
		s.account.Keys = s.account.Keys[:len(s.account.Keys)-1]
		return new422Response("SSH Key is already in use on your account")
	}
	key.UsableAt = s.computeLagEnd(NewKeyRefused, 90*time.Second)
	return apiResponse{http.StatusCreated, object{"ssh_key": renderKey(key)}}
}
