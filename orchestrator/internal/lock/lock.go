// Package lock prevents concurrent runs from changing the same cluster. The lock is a
// project: project names are unique, so creation is atomic. The project's description
// is a lease, which the holder renews.
package lock

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/doapi"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

const (
	leaseDuration = time.Minute
	renewInterval = 20 * time.Second
	// A holder stops writing when its lease has less than writeMargin left.
	writeMargin = 15 * time.Second
	// typicalListingDelay is the usual time until the listings show a write. It is also the timeout
	// of a renewal, and of a release whose context is canceled.
	typicalListingDelay = 10 * time.Second
)

// ErrLost is the cause with which a run stops when its lock has been taken over.
var ErrLost = diag.Errorf(diag.LockLost, "another run has taken over the cluster's lock, so this run has stopped")

// A Request has the parameters of [Acquire].
type Request struct {
	Cluster     store.ClusterName
	Goal        string
	Process     store.Process
	WasObserved bool // the lock was recently listed, so list projects before the first create request
	// NeedsConsistencyWait is called [typicalListingDelay] after the holder of staleLease stopped.
	// If it returns true, the wait is extended to [cache.ConsistencyTimeout].
	NeedsConsistencyWait func(ctx context.Context, staleLease store.Lease) (bool, error)
	OnWait               func(reason string)
	OnLost               func(error) // called if another run has taken over the lock, or a renewal is unauthorized
}

// A Lock is held from [Acquire] until [Lock.Release].
type Lock struct {
	client    *doapi.Client
	request   Request
	projectID string
	lease     store.Lease

	stopRenewal context.CancelFunc
	renewer     sync.WaitGroup

	mu            sync.Mutex
	writeDeadline time.Time // wall clock time, which advances while the machine is suspended
	lastWriteTime time.Time // API clock time; zero if Guard has allowed no write
}

// Acquire blocks until it holds the cluster's lock, and starts renewing the lease.
func Acquire(ctx context.Context, client *doapi.Client, request Request) (*Lock, error) {
	nonce := strings.ToLower(rand.Text()[:12])
	l := &Lock{
		client: client, request: request, lease: store.Lease{Holder: request.Process, Goal: request.Goal, Nonce: nonce},
	}
	if err := l.acquireProject(ctx); err != nil {
		return nil, err
	}
	l.updateWriteDeadline()
	renewalCtx, cancel := context.WithCancel(doapi.WithLockPriority(context.WithoutCancel(ctx)))
	l.stopRenewal = cancel
	l.renewer.Go(func() { l.runRenewalLoop(renewalCtx) })
	return l, nil
}

func (l *Lock) acquireProject(ctx context.Context) error {
	var createErr error
	reportedNonce := ""
	isHeld := l.request.WasObserved
	for {
		if !isHeld {
			createErr = l.createProject(ctx)
			if createErr == nil {
				return nil
			}
		}
		project, err := l.findProject(ctx)
		if err != nil {
			return err
		}
		isHeld = project.ID != ""
		currentLease, isLease := store.ParseLease(project.Description)
		switch {
		case !isHeld && createErr != nil && !doapi.HasStatus(createErr, http.StatusConflict):
			return doapi.WrapError("lock the cluster", createErr)
		case !isHeld:
			err = l.client.Wait(ctx, time.Second)
		case !isLease:
			return store.NewNameTakenError("project", project.Name).WithHint("rename it, or the cluster")
		case currentLease.Nonce == l.lease.Nonce: // created by a request of this run whose response was lost
			l.projectID = project.ID
			l.lease.ExpiresAt = currentLease.ExpiresAt
			return nil
		case l.client.Now().Unix() >= currentLease.ExpiresAt || canConfirmExit(l.lease.Holder, currentLease.Holder):
			isHeld = false
			err = l.deleteStaleLock(ctx, project, currentLease)
		default:
			reason := "waiting for " + currentLease.DescribeHolder() + ", which holds the cluster's lock"
			if reportedNonce != currentLease.Nonce {
				reportedNonce = currentLease.Nonce
				l.request.OnWait(reason)
			}
			err = doapi.WrapError(reason, doapi.Sleep(ctx, max(l.client.Scale(3*time.Second), time.Second/4)))
		}
		if err != nil {
			return err
		}
	}
}

func (l *Lock) createProject(ctx context.Context) error {
	l.lease.ExpiresAt = l.client.Now().Add(leaseDuration).Unix()
	project, err := l.client.CreateProject(doapi.WithLockPriority(ctx), l.request.Cluster.LockName(), l.lease.String())
	l.projectID = project.ID
	return err
}

// findProject returns the project that has the lock's name, or else the zero project.
func (l *Lock) findProject(ctx context.Context) (godo.Project, error) {
	projects, err := l.client.ListProjects(ctx)
	for _, project := range lists.SortedValues(projects) {
		if project.Name == l.request.Cluster.LockName() {
			return project, nil
		}
	}
	return godo.Project{}, doapi.WrapError("list projects", err)
}

// WaitUntilListed polls until the project listing includes the lock, unless projects already does. If a run
// created a billable resource earlier and was killed, the next run could observe an empty account.
func (l *Lock) WaitUntilListed(ctx context.Context, projects map[string]godo.Project) (err error) {
	deadline := time.Now().Add(l.client.Scale(cache.ConsistencyTimeout))
	for err == nil && projects[l.projectID].ID == "" && time.Now().Before(deadline) {
		if err = l.client.Wait(ctx, time.Second); err == nil {
			projects, err = l.client.ListProjects(ctx)
		}
	}
	return doapi.WrapError("verify the lock", err)
}

// deleteStaleLock deletes the lock of an expired or exited holder. It waits for consistent listings
// first, so that the next holder does not have to. Deletion by ID cannot affect a newer lock.
func (l *Lock) deleteStaleLock(ctx context.Context, project godo.Project, staleLease store.Lease) error {
	if err := l.waitForConsistency(ctx, staleLease); err != nil {
		return err
	}
	ctx = doapi.WithLockPriority(ctx)
	current, _, err := l.client.Projects.Get(ctx, project.ID)
	if err == nil && current != nil && current.Description != project.Description {
		return nil // the holder has renewed its lease
	}
	if err == nil {
		err = l.deleteProject(ctx, project.ID)
	}
	if doapi.HasStatus(err, http.StatusNotFound) {
		return nil
	}
	return doapi.WrapError("take over the lock", err)
}

// waitForConsistency waits until the listings show the last writes of the holder of staleLease.
func (l *Lock) waitForConsistency(ctx context.Context, staleLease store.Lease) error {
	stopTime := time.Now().Add(min(time.Unix(staleLease.ExpiresAt+1, 0).Sub(l.client.Now()), 0))
	getRemainingTime := func(delay time.Duration) time.Duration {
		return time.Until(stopTime.Add(l.client.Scale(delay)))
	}
	if getRemainingTime(cache.ConsistencyTimeout) <= 0 {
		return nil
	}
	l.request.OnWait(staleLease.DescribeHolder() + " was interrupted; waiting up to 30 s for its last changes to show")
	if err := doapi.Sleep(ctx, getRemainingTime(typicalListingDelay)); err != nil {
		return err
	}
	needsWait, err := l.request.NeedsConsistencyWait(ctx, staleLease)
	if err != nil || !needsWait {
		return err
	}
	return doapi.Sleep(ctx, getRemainingTime(cache.ConsistencyTimeout))
}

// deleteProject deletes the lock's project, and retries the transient 412 that follows emptying a project.
// It renames a project that is the account's default or contains a resource, since that cannot be deleted.
func (l *Lock) deleteProject(ctx context.Context, id string) error {
	return l.client.Retry(ctx, func() error {
		deleteErr := doapi.IgnoreNotFound(l.client.Projects.Delete(ctx, id))
		if !doapi.HasStatus(deleteErr, http.StatusPreconditionFailed) {
			return deleteErr
		}
		project, err := doapi.Unwrap(l.client.Projects.Get(ctx, id))
		if err != nil {
			return err
		}
		resources, _, err := l.client.Projects.ListResources(ctx, id, nil)
		if err != nil {
			return err
		}
		if len(resources) == 0 && !project.IsDefault {
			return deleteErr
		}
		newName := l.request.Cluster.DisownedProjectName(id)
		l.request.OnWait(fmt.Sprintf("project %s is not empty or is the default, so it is renamed to %q",
			project.Name, newName))
		return l.client.DisownProject(ctx, project, newName)
	}, http.StatusPreconditionFailed)
}

func (l *Lock) getRemainingLeaseTime() time.Duration {
	return time.Unix(l.lease.ExpiresAt, 0).Sub(l.client.Now())
}

func (l *Lock) updateWriteDeadline() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writeDeadline = time.Now().Add(l.getRemainingLeaseTime() - writeMargin).Round(0)
}

// Guard blocks a write while the lease has less than writeMargin remaining.
func (l *Lock) Guard(ctx context.Context) error {
	for ctx.Err() == nil {
		l.mu.Lock()
		canWrite := time.Now().Before(l.writeDeadline)
		if canWrite {
			l.lastWriteTime = l.client.Now()
		}
		l.mu.Unlock()
		if canWrite || doapi.Sleep(ctx, time.Second) != nil {
			break
		}
	}
	return context.Cause(ctx)
}

func (l *Lock) getLastWriteTime() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastWriteTime
}

func (l *Lock) runRenewalLoop(ctx context.Context) {
	interval := l.getRemainingLeaseTime() - leaseDuration + renewInterval
	for doapi.Sleep(ctx, interval) == nil {
		previousExpiry := l.lease.ExpiresAt
		// A retry after this timeout would write an outdated expiry time.
		attemptCtx, cancel := context.WithTimeout(ctx, typicalListingDelay)
		err := l.writeLease(attemptCtx, l.client.Now().Add(leaseDuration))
		cancel()
		switch {
		case doapi.HasStatus(err, http.StatusNotFound, http.StatusConflict): // deleted, or renamed and replaced
			l.request.OnLost(ErrLost)
			return
		case doapi.HasStatus(err, http.StatusUnauthorized, http.StatusForbidden):
			l.request.OnLost(doapi.WrapError("renew the lock", err))
			return
		case err != nil:
			interval = time.Second / 2
		case l.client.Now().Unix() >= previousExpiry:
			// The lease had expired, for example under a rate limit, and another run may be about
			// to delete the lock. Only the next renewal confirms that it was not deleted.
			interval = typicalListingDelay / 2
		default:
			l.updateWriteDeadline()
			interval = l.getRemainingLeaseTime() - leaseDuration + renewInterval
		}
	}
}

func (l *Lock) writeLease(ctx context.Context, expiryTime time.Time) error {
	lease := l.lease
	lease.ExpiresAt = expiryTime.Unix()
	project := godo.Project{ID: l.projectID, Name: l.request.Cluster.LockName(), Description: lease.String()}
	err := l.client.UpdateProject(ctx, project)
	if err == nil {
		l.lease = lease
	}
	return err
}

// Release releases the lock of a run that ended with runErr. A run that failed soon after a write
// has not observed that write in the listings. Release then only sets the lease's expiry to the
// time of that write, so that the next run waits for consistent listings.
func (l *Lock) Release(ctx context.Context, runErr error) error {
	l.stopRenewal()
	l.renewer.Wait()
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), typicalListingDelay)
		defer cancel()
	}
	ctx = doapi.WithLockPriority(ctx)
	// The API's clock has a resolution of 1 s.
	consistencyTimeout := l.client.Scale(cache.ConsistencyTimeout) + time.Second
	isConsistent := runErr == nil || l.client.Now().Sub(l.getLastWriteTime()) > consistencyTimeout
	var err error
	if isConsistent {
		err = l.deleteProject(ctx, l.projectID)
	}
	if !isConsistent || err != nil {
		// If this write fails, the lease expires at its previous time.
		_ = l.writeLease(ctx, cmp.Or(l.getLastWriteTime(), l.client.Now()))
	}
	return doapi.WrapError("release the lock", err)
}
