package cache

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"sync"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
)

// CompleteCatalog returns catalog with the parts of request that it lacks, which it reads concurrently.
func CompleteCatalog(
	ctx context.Context, client *doapi.Client, catalog state.Catalog, request state.CatalogRequest,
) (state.Catalog, error) {
	missing := catalog.FindMissing(request)
	var readers []func() error
	if missing.SSHKeys {
		readers = append(readers, newSSHKeySource(client).newReader(ctx, &catalog.SSHKeys))
	}
	if missing.VPCs {
		vpcs := newSource("VPCs", func(v *godo.VPC) string { return v.ID }, client.VPCs.List)
		readers = append(readers, vpcs.newReader(ctx, &catalog.VPCs))
	}
	if missing.Regions {
		regions := newSource("regions", func(r godo.Region) string { return r.Slug }, client.Regions.List)
		readers = append(readers, regions.newReader(ctx, &catalog.Regions))
	}
	if missing.Sizes {
		sizes := newSource("sizes", func(s godo.Size) string { return s.Slug }, client.Sizes.List)
		readers = append(readers, sizes.newReader(ctx, &catalog.Sizes))
	}
	if missing.ResourceLimits {
		readers = append(readers, func() (err error) {
			catalog.ResourceLimits, err = readResourceLimits(ctx, client)
			return err
		})
	}
	readers = append(readers,
		func() (err error) {
			catalog.Images, err = readMissing(ctx, client, catalog.Images, missing.Images, readImage)
			return err
		},
		func() (err error) {
			catalog.ProjectResources, err = readMissing(
				ctx, client, catalog.ProjectResources, missing.ProjectIDs, ReadProjectResources)
			return err
		},
	)
	err := parallel.Do(readers...)
	return catalog, SelectMainError(err)
}

// readMissing returns a copy of existing that also has the result of read for each of keys.
func readMissing[T any](
	ctx context.Context, client *doapi.Client, existing map[string]T, keys []string,
	read func(context.Context, *doapi.Client, string) (T, error),
) (map[string]T, error) {
	var mu sync.Mutex
	results := map[string]T{}
	maps.Copy(results, existing)
	err := parallel.Each(keys, func(key string) error {
		result, err := read(ctx, client, key)
		mu.Lock()
		defer mu.Unlock()
		results[key] = result
		return err
	})
	return results, err
}

// imagePathPattern matches a reference that may be a slug or an ID, and so can be a part of a path.
var imagePathPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*$`)

// readImage returns an entry of [state.Catalog.Images].
func readImage(ctx context.Context, client *doapi.Client, reference string) (map[string]godo.Image, error) {
	if imagePathPattern.MatchString(reference) {
		image, err := doapi.Unwrap(client.Images.GetBySlug(ctx, reference)) // the same path takes an ID
		if !doapi.HasStatus(err, http.StatusNotFound) {
			return map[string]godo.Image{reference: image}, doapi.WrapError("read image "+reference, err)
		}
	}
	getKey := func(image godo.Image) string { return cmp.Or(image.Slug, strconv.Itoa(image.ID)) }
	return newSource("images", getKey, client.Images.List).read(ctx)
}

func readResourceLimits(ctx context.Context, client *doapi.Client) (map[string]int64, error) {
	limits, err := client.ListResourceLimits(ctx)
	byResource := map[string]int64{}
	for _, limit := range limits {
		byResource[limit.Resource] = limit.Limit
	}
	return byResource, doapi.WrapError("list resource limits", err)
}

// ReadProjectResources returns the resources of a project, by URN.
func ReadProjectResources(
	ctx context.Context, client *doapi.Client, projectID string,
) (map[string]godo.ProjectResource, error) {
	getURN := func(resource godo.ProjectResource) string { return resource.URN }
	lister := bindLister(client.Projects.ListResources, projectID)
	return newSource("the resources of project "+projectID, getURN, lister).read(ctx)
}
