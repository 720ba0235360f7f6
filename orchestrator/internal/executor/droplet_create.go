package executor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

const (
	// maxCreateAttempts limits how often a droplet is created again after it disappears.
	maxCreateAttempts = 3
	// newSSHKeyTimeout is how long the API may reject a key that was just uploaded.
	newSSHKeyTimeout = 2 * time.Minute
)

var errNotFoundAfterCreate = diag.Errorf(diag.DropletVanished,
	"DigitalOcean accepted the droplet, and then it disappeared")

// createSurgeDroplet does not poll, so a rollback need not wait for the droplet's boot.
func (t *task) createSurgeDroplet(ctx context.Context, action plan.CreateDroplet) error {
	if t.activity.isSurgeRejected.Load() {
		return nil
	}
	id, err := t.createDroplet(ctx, action.NodeRef, action.Request)
	if doapi.HasStatus(err, http.StatusUnprocessableEntity) { // others may have used the quota; each update frees some
		t.activity.isSurgeRejected.Store(true)
		t.enterStage(api.StageWaiting, "for earlier nodes, since its droplet could not be created in advance")
		return nil
	}
	if err == nil {
		t.setNewDroplet(action.NodeRef, &state.Droplet{ID: id, IsCreating: true})
		t.enterStage(api.StageWaiting, "for earlier nodes, as droplet %d", id)
	}
	return err
}

func (t *task) ensureDropletActive(ctx context.Context, action plan.EnsureDropletActive) (err error) {
	id := action.ExistingID
	if surge := t.getDroplet(plan.DropletRef{NodeRef: action.NodeRef}); surge != nil {
		id = surge.ID
	}
	for range maxCreateAttempts {
		if id == 0 && action.Request == nil {
			return errNotFoundAfterCreate
		}
		if id == 0 {
			id, err = t.createDroplet(ctx, action.NodeRef, *action.Request)
			if err != nil {
				return err
			}
		}
		t.setNewDroplet(action.NodeRef, &state.Droplet{ID: id, IsCreating: true})
		d, err := t.waitUntilActive(ctx, action, id)
		if errors.Is(err, errNotFoundAfterCreate) {
			t.setNewDroplet(action.NodeRef, nil)
			id = 0
			continue
		}
		if err != nil {
			return err
		}
		t.setNewDroplet(action.NodeRef, t.planned.DecodeDroplet(d))
		if isOff(d) { // a user has powered off the surge droplet
			return t.powerOn(ctx, id)
		}
		return nil
	}
	return diag.Wrap(fmt.Errorf("%w, %d times", errNotFoundAfterCreate, maxCreateAttempts)).
		WithHint("the region may have no capacity for that size; try later, or another size or region")
}

// createDroplet puts all tags in the request, so that no droplet ever exists without its ownership label.
func (t *task) createDroplet(ctx context.Context, node plan.NodeRef, request plan.DropletRequest) (id int, err error) {
	volumeIDs := t.listVolumeIDs(node, request.Volumes)
	if err := t.waitForVolumeRelease(ctx, volumeIDs); err != nil {
		return 0, err
	}
	t.enterStage(api.StageCreating, "its droplet (%s)", request.Arrival)
	creation, err := t.renderCreation(node, request)
	if err != nil {
		return 0, err
	}
	startTime := time.Now()
	created, err := t.cache.Droplets.CreateOnce(ctx, cache.Creation[godo.Droplet]{
		Matches: creation.matchesDroplet,
		Send: func() (godo.Droplet, error) {
			attempt := creation.newAttempt(t.getBatch())
			d, err := t.client.CreateDroplet(ctx, attempt, volumeIDs)
			// The response may not have these yet.
			d.Tags = attempt.Tags
			d.VolumeIDs = volumeIDs
			return d, err
		},
		OnIndeterminate: func() {
			t.enterStage(api.StageCreating, "no valid response; polling for the droplet before resending the request")
		},
		IsTransient: func() bool {
			isKeyNew := request.HasNewSSHKey && time.Since(startTime) < t.client.Scale(newSSHKeyTimeout)
			return isKeyNew || t.activity.bootingCount.Load()+t.activity.deletingCount.Load() > 0
		},
	})
	if err != nil {
		return 0, doapi.WrapError("create the droplet", err)
	}
	id = slices.MinFunc(created, func(a, b godo.Droplet) int { return a.ID - b.ID }).ID
	for _, volumeID := range volumeIDs {
		t.cache.Volumes.Update(volumeID, func(v *godo.Volume) { v.DropletIDs = []int{id} })
	}
	t.updateOverrides(func(overrides *state.Overrides) { overrides.Droplets[id] = true })
	return id, nil
}

// A dropletCreation is a rendered create request, which gets a new record for each attempt.
type dropletCreation struct {
	cluster  store.ClusterName
	request  godo.DropletCreateRequest
	record   store.Record
	scheme   store.Scheme
	settings store.SettingValues
	// filesInput is the input of the files tag, and is empty if the droplet has no managed files.
	filesInput string
	// sentRecordTags has the record of each attempt so far.
	sentRecordTags []string
}

func (t *task) renderCreation(node plan.NodeRef, request plan.DropletRequest) (*dropletCreation, error) {
	complete, err := t.getCompleteView(t.getNode(node).GroupSpec)
	if err != nil {
		return nil, err
	}
	n := complete.renderer.Cluster.GetNode(node.Key) // has the IP that this run has reserved
	parameters := userdata.CreationParameters{
		Arrival: request.Arrival, Time: t.client.Now(), IsReplacement: request.IsReplacement,
	}
	userData, rendering := complete.renderer.Encode(n, parameters, complete.view)
	if err := rendering.Err(); err != nil {
		return nil, err
	}
	cluster := t.planned.Name
	tags := slices.Clone(request.Tags)
	if rendering.Scheme == store.SchemeArgon2 {
		tags = append(tags, cluster.FlagTag(store.KindArgon2))
	}
	if request.AddsBatchTag {
		tags = append(tags, cluster.BatchTag(t.getBatch()))
	}
	newSSHKey := func(fingerprint string) godo.DropletCreateSSHKey {
		return godo.DropletCreateSSHKey{Fingerprint: fingerprint}
	}
	return &dropletCreation{
		cluster: cluster, scheme: rendering.Scheme, settings: complete.renderer.ListSettingValues(n, rendering),
		filesInput: complete.renderer.ComputeFilesInput(rendering.Files),
		record: store.Record{
			Node: node.Key, Generation: request.Generation, Arrival: string(request.Arrival), Claim: n.DesiredClaim(),
		},
		request: godo.DropletCreateRequest{
			Name: n.Name, Region: request.Region, Size: request.Size, VPCUUID: request.VPCID,
			Image:   godo.DropletCreateImage{ID: request.ImageID, Slug: request.ImageSlug},
			SSHKeys: lists.Map(request.SSHFingerprints, newSSHKey), // never nil, which the API rejects
			IPv6:    request.IPv6, Monitoring: request.Monitoring, Backups: request.Backups,
			UserData: userData, Tags: tags,
		},
	}, nil
}

// newAttempt returns the request with a new salt, which distinguishes a duplicate from a clone.
func (c *dropletCreation) newAttempt(batch string) godo.DropletCreateRequest {
	record := c.record
	record.Salt = store.NewSalt(batch)
	record.Digests = store.EncodeDigests(c.scheme, record.Salt, c.settings)
	recordTag := c.cluster.RecordTag(record)
	c.sentRecordTags = append(c.sentRecordTags, recordTag)
	request := c.request
	request.Tags = append(slices.Clone(request.Tags), recordTag)
	if c.filesInput != "" {
		request.Tags = append(request.Tags, c.cluster.FilesTag(record, c.filesInput))
	}
	return request
}

func (c *dropletCreation) matchesDroplet(d godo.Droplet) bool {
	return d.Name == c.request.Name &&
		slices.ContainsFunc(c.sentRecordTags, func(tag string) bool { return slices.Contains(d.Tags, tag) })
}

func isCreated(d godo.Droplet) bool {
	return d.Status != "" && d.Status != "new" && !state.IsDeleted(d) && d.Networks != nil && len(d.Networks.V4) > 0
}

func (t *task) waitUntilActive(ctx context.Context, action plan.EnsureDropletActive, id int) (godo.Droplet, error) {
	var d godo.Droplet
	if action.IsSurge {
		d, _ = doapi.Unwrap(t.client.Droplets.Get(ctx, id)) // after a failure, the listing is polled
	}
	if !isCreated(d) {
		t.enterStage(api.StageBooting, "droplet %d", id)
	}
	if action.PrecedesAssignment {
		releaseCapacity := t.client.ReserveWrite()
		defer releaseCapacity()
	}
	t.activity.bootingCount.Add(1)
	defer t.activity.bootingCount.Add(-1)
	interval := t.newBootInterval()
	readListed := func(listing map[int]godo.Droplet) bool {
		d = listing[id]
		return d.ID != 0
	}
	for !isCreated(d) {
		isListed, err := t.cache.Droplets.WaitUntil(ctx, interval, cache.ConsistencyTimeout, readListed)
		if err == nil && !isListed {
			d, err = doapi.Unwrap(t.client.Droplets.Get(ctx, id))
		}
		if doapi.HasStatus(err, http.StatusNotFound) || d.Status == "archive" {
			t.cache.Droplets.Remove(id)
			return d, errNotFoundAfterCreate
		}
		if err != nil {
			return d, err
		}
	}
	t.activity.hasActiveDroplet.Store(true)
	t.cache.Droplets.Update(id, func(cached *godo.Droplet) { *cached = d })
	return d, nil
}

func (t *task) uploadSSHKey(ctx context.Context, action plan.UploadSSHKey) error {
	fingerprint := store.ComputeSSHFingerprint(action.PublicKey)
	request := &godo.KeyCreateRequest{Name: action.Name, PublicKey: action.PublicKey}
	_, err := t.cache.SSHKeys.CreateOnce(ctx, cache.Creation[godo.Key]{
		Matches: func(key godo.Key) bool { return store.ComputeSSHFingerprint(key.PublicKey) == fingerprint },
		Send:    func() (godo.Key, error) { return doapi.Unwrap(t.client.Keys.Create(ctx, request)) },
	})
	return doapi.WrapError("upload SSH key "+action.Name, err)
}
