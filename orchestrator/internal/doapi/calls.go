package doapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
)

// MaxRejections limits the retries of a write that a pending event blocks, to about five minutes.
const MaxRejections = 40

// Unwrap dereferences the result of a godo call. A nil result with a nil err is [ErrIndeterminate].
func Unwrap[T any](result *T, _ *godo.Response, err error) (value T, _ error) {
	if err != nil {
		return value, err
	}
	if result == nil {
		return value, fmt.Errorf("%w: the response body has no resource", ErrIndeterminate)
	}
	return *result, nil
}

// ErrRetryable marks a transient rejection in the body of a 2xx response.
var ErrRetryable error = diag.Errorf(diag.APIError, "temporarily rejected")

// Retry calls write again, up to [MaxRejections] times, while it returns [ErrRetryable] or one of retryableStatuses.
func (c *Client) Retry(ctx context.Context, write func() error, retryableStatuses ...int) error {
	for attempt := 0; ; attempt++ {
		err := write()
		isRetryable := HasStatus(err, retryableStatuses...) || errors.Is(err, ErrRetryable)
		if !isRetryable || attempt == MaxRejections {
			return err
		}
		if waitErr := c.Wait(ctx, ComputeBackoff(attempt, 8*time.Second)); waitErr != nil {
			return WrapRetryError(waitErr, err)
		}
	}
}

// WrapRetryError wraps cause, the error that stopped the retries, and appends the text of lastErr if it is not nil.
func WrapRetryError(cause, lastErr error) error {
	if lastErr == nil {
		return cause
	}
	return fmt.Errorf("%w (%s)", cause, WrapError("last attempt", lastErr).Error())
}

const (
	projectPurpose     = "flotilla"
	projectEnvironment = "Production"
)

// ListProjects returns every project, keyed by ID.
func (c *Client) ListProjects(ctx context.Context) (map[string]godo.Project, error) {
	return ListAll(ctx, c.Projects.List, func(p godo.Project) string { return p.ID })
}

// CreateProject creates a project whose purpose is "flotilla".
func (c *Client) CreateProject(ctx context.Context, name, description string) (godo.Project, error) {
	return Unwrap(c.Projects.Create(ctx, &godo.CreateProjectRequest{
		Name: name, Description: description, Purpose: projectPurpose, Environment: projectEnvironment,
	}))
}

// UpdateProject sends every field, since godo would send null for an omitted field.
func (c *Client) UpdateProject(ctx context.Context, project godo.Project) error {
	_, _, err := c.Projects.Update(ctx, project.ID, &godo.UpdateProjectRequest{
		Name: project.Name, Description: project.Description, IsDefault: project.IsDefault,
		Purpose: projectPurpose, Environment: projectEnvironment,
	})
	return err
}

// DisownProject renames a project that cannot be deleted, so that flotilla can reuse its name.
func (c *Client) DisownProject(ctx context.Context, project godo.Project, newName string) error {
	project.Name = newName
	project.Description = "flotilla no longer uses this project, and could not delete it."
	return c.UpdateProject(ctx, project)
}

// CreateDroplet sends volumeIDs as strings, as the OpenAPI spec requires. godo encodes them differently.
func (c *Client) CreateDroplet(
	ctx context.Context, droplet godo.DropletCreateRequest, volumeIDs []string,
) (godo.Droplet, error) {
	request, err := c.NewRequest(ctx, http.MethodPost, "v2/droplets", struct {
		godo.DropletCreateRequest
		Volumes []string `json:"volumes,omitempty"`
	}{droplet, volumeIDs})
	if err != nil {
		return godo.Droplet{}, err
	}
	var body struct{ Droplet *godo.Droplet }
	response, err := c.Do(ctx, request, &body)
	return Unwrap(body.Droplet, response, err)
}

// DeleteVolumeSnapshot uses the endpoint for volumes. godo's also needs the scope that deletes images.
func (c *Client) DeleteVolumeSnapshot(ctx context.Context, id string) error {
	request, err := c.NewRequest(ctx, http.MethodDelete, "v2/volumes/snapshots/"+id, nil)
	if err != nil {
		return err
	}
	return IgnoreNotFound(c.Do(ctx, request, nil))
}

// ListVolumeSnapshots is a [Lister]. godo's omits the total, without which a listing may be incomplete.
func (c *Client) ListVolumeSnapshots(
	ctx context.Context, page *godo.ListOptions,
) ([]godo.Snapshot, *godo.Response, error) {
	path := fmt.Sprintf("v2/snapshots?resource_type=volume&page=%d&per_page=%d", page.Page, page.PerPage)
	request, err := c.NewRequest(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, nil, err
	}
	var body struct {
		Snapshots []godo.Snapshot
		Meta      *godo.Meta
	}
	_, err = c.Do(ctx, request, &body)
	return body.Snapshots, &godo.Response{Meta: body.Meta}, err
}
