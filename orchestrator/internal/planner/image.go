package planner

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
)

func (d *draft) resolveImage(p placement, request *plan.DropletRequest) error {
	reference := strings.ToLower(p.group.Image)
	size := d.findSize(p.group)
	images := d.cluster.Listings.Catalog.Images[reference]
	_, isSlugOrID := images[reference]
	switch image, err := findImage(p.group.Image, images); {
	case err != nil:
		return err
	case d.isRegionExcluded(p, image.Regions):
		return diag.Errorf(diag.ResourceUnavailable, "image %s is not in %s", reference, d.findRegion(p).Slug).
			WithHint("it is in [%s]", strings.Join(image.Regions, ", "))
	case size.Slug != "" && image.MinDiskSize > size.Disk:
		return diag.Errorf(diag.ResourceUnavailable, "image %s needs a disk of %d GB, and size %s has %d",
			reference, image.MinDiskSize, size.Slug, size.Disk).WithHint("choose a larger size")
	case isSlugOrID && strconv.Itoa(image.ID) != reference:
		request.ImageSlug = reference
	default:
		request.ImageID = image.ID
	}
	return nil
}

// findImage returns the image with that slug or ID, or else the account's only image with that name.
// images is an entry of the catalog.
func findImage(reference string, images map[string]godo.Image) (godo.Image, error) {
	if image, exists := images[strings.ToLower(reference)]; exists {
		return image, nil
	}
	own := lists.Filter(lists.SortedValues(images), func(image godo.Image) bool { return !image.Public })
	matches := lists.Filter(own, func(image godo.Image) bool { return image.Name == reference })
	if len(matches) == 0 {
		matches = lists.Filter(own, func(image godo.Image) bool { return strings.EqualFold(image.Name, reference) })
	}
	switch len(matches) {
	case 0:
		names := lists.Map(lists.SortedValues(images), func(image godo.Image) string {
			return cmp.Or(image.Slug, image.Name)
		})
		return godo.Image{}, diag.Errorf(diag.ResourceNotFound, "there is no image %q", reference).
			WithClosestMatch(strings.ToLower(reference), names)
	case 1:
		return matches[0], nil
	}
	ids := lists.Map(matches, func(image godo.Image) string { return strconv.Itoa(image.ID) })
	return godo.Image{}, diag.Errorf(diag.AmbiguousImage, "the account has %d images named %q", len(ids), reference).
		WithHint("use one of their IDs: %s", lists.JoinTruncated(ids))
}
