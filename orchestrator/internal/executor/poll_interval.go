package executor

import (
	"time"

	"github.com/flotilla/flotilla/orchestrator/internal/cache"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
)

// Polls are as frequent as the run's duration depends on them.

// newBootInterval is longer until the first droplet is active, since the last one then takes a while longer.
func (t *task) newBootInterval() cache.Interval {
	return t.cache.NewAdaptiveInterval(func() time.Duration {
		if t.activity.hasActiveDroplet.Load() {
			return time.Second
		}
		return 2 * time.Second
	})
}

func (t *task) newAssignInterval(policy plan.PollPolicy) cache.Interval {
	if policy == plan.PollFixed {
		return t.cache.NewInterval(2 * time.Second)
	}
	if policy == plan.PollSparse {
		return t.newSparseInterval()
	}
	return t.cache.NewAdaptiveInterval(func() time.Duration {
		switch bootingCount := t.activity.bootingCount.Load(); {
		case bootingCount > 0 && policy == plan.PollBackground:
			return 6 * time.Second
		case bootingCount == 0 && t.activity.assigningCount.Load() == 1: // the whole run waits for this assignment
			return time.Second / 2
		}
		return time.Second
	})
}

// newSparseInterval sends no poll for half the duration of the last assignment, since this one is unlikely to be
// faster.
func (t *task) newSparseInterval() cache.Interval {
	startTime := time.Now()
	initialDelay := min(time.Duration(t.activity.lastAssignDuration.Load())/2, t.client.Scale(10*time.Second))
	steadyInterval := t.cache.NewInterval(1500 * time.Millisecond)
	return func() time.Duration {
		if time.Since(startTime) < initialDelay {
			return initialDelay
		}
		return steadyInterval()
	}
}

// newDeleteInterval grows with the cluster while a cutover has other work, since the listing then has many pages.
func (t *task) newDeleteInterval() cache.Interval {
	return t.cache.NewAdaptiveInterval(func() time.Duration {
		if t.activity.isInCutover.Load() {
			return max(2*time.Second, time.Duration(len(t.planned.Droplets))*time.Second/10)
		}
		return 2 * time.Second
	})
}
