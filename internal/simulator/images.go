package simulator

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
)

// An Image is a distribution or, if it has no slug, one of the account's own images.
type Image struct {
	ID           int      `json:"id"`
	Slug         string   `json:"slug,omitempty"`
	Name         string   `json:"name,omitempty"`
	Distribution string   `json:"distribution"`
	MinDiskGiB   int      `json:"min_disk_size"`
	Regions      []string `json:"regions"`
}

var defaultImages = []*Image{
	{101, "ubuntu-22-04-x64", "", "Ubuntu", 7, availableRegions},
	{102, "ubuntu-24-04-x64", "", "Ubuntu", 7, availableRegions},
	{103, "debian-12-x64", "", "Debian", 7, availableRegions},
	{104, "debian-13-x64", "", "Debian", 7, availableRegions},
	{105, "rockylinux-9-x64", "", "Rocky Linux", 10, availableRegions},
	{106, "fedora-42-x64", "", "Fedora", 15, availableRegions},
	{900, "", "snapshot", "Ubuntu", 50, []string{"nyc3"}},
}

// AddImage adds one of the account's own images, in nyc3.
func (a *Account) AddImage(name string) *Image {
	image := &Image{
		ID: 1000 + a.allocateSerial(), Name: name, Distribution: "Debian", MinDiskGiB: 7, Regions: []string{"nyc3"},
	}
	a.Images = append(a.Images, image)
	return image
}

func (a *Account) findImage(ref string) *Image {
	return findFirst(slices.Concat(defaultImages, a.Images), func(i *Image) bool {
		hasSlug := ref != "" && i.Slug == ref
		return hasSlug || strconv.Itoa(i.ID) == ref
	})
}

func renderImage(i *Image) object {
	fields := object{
		"id": i.ID, "slug": nil, "name": cmp.Or(i.Name, i.Slug), "type": "snapshot", "public": i.Slug != "",
		"distribution": i.Distribution, "regions": i.Regions, "min_disk_size": i.MinDiskGiB, "status": "available",
	}
	if i.Slug != "" {
		fields["slug"] = i.Slug
		fields["type"] = "base"
	}
	return fields
}

func (s *Simulator) listImages(r *http.Request) apiResponse {
	return paginate(r, "images", slices.Concat(defaultImages, s.account.Images), renderImage)
}

func (s *Simulator) getImage(r *http.Request) apiResponse {
	if i := s.account.findImage(r.PathValue("id")); i != nil {
		return apiResponse{http.StatusOK, object{"image": renderImage(i)}}
	}
	return notFoundResponse
}
