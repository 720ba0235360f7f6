package orchestrator

import (
	"slices"
	"strings"
	"testing"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/simulator"
)

func findProject(account *simulator.Account, name string) *simulator.Project {
	return account.Projects[slices.IndexFunc(account.Projects, func(project *simulator.Project) bool {
		return project.Name == name
	})]
}

func TestForbiddenHintNamesMissingScope(t *testing.T) {
	scopes := []string{"block_storage:create", "block_storage_action:create", "block_storage:delete", "droplet:update"}
	for _, scope := range scopes {
		t.Run(scope, func(t *testing.T) {
			runWithSimulator(t, simulator.Config{MissingScopes: []string{scope}}, func(f *fixture) {
				spec := newSpec(newGroup("db", 1, withVolume(1)))
				var err error
				for _, goal := range []Goal{Up{}, Replace{Nodes: []string{"shop-db-0"}}, Down{Volumes: DeleteVolumes}} {
					if err == nil {
						_, err = f.runGoal(spec, goal)
					}
				}
				f.assertErrorCode(err, diag.Forbidden, "scope "+scope)
			})
		})
	}
}

func TestModifierRoleHintNamesRequiredRole(t *testing.T) {
	runWithSimulator(t, simulator.Config{Faults: []simulator.Fault{simulator.ModifierRole}}, func(f *fixture) {
		_, err := f.runGoal(newSpec(newGroup("db", 1)), Up{})
		f.assertErrorCode(err, diag.Forbidden, "release the lock", "Member or Owner")
	})
}

func TestFullVolumeQuotaIsReportedByCause(t *testing.T) {
	for name, faults := range map[string][]simulator.Fault{
		"403": {simulator.NoLimitFields},
		"429": {simulator.NoLimitFields, simulator.VolumeQuota429},
	} {
		t.Run(name, func(t *testing.T) {
			runWithSimulator(t, simulator.Config{VolumeCapacity: 5, Faults: faults}, func(f *fixture) {
				_, err := f.runGoal(newSpec(newGroup("db", 1, withVolume(10))), Up{})
				f.assertErrorCode(err, diag.QuotaExceeded, "capacity limit exceeded", "volume quota")
				f.assertEqual("a scope hint", strings.Contains(diag.Describe(err), "scope"), false)
				f.assertEqual("a rate limit event", strings.Contains(f.formatEventLog(), "rate limit"), false)
			})
		})
	}
}

func TestDownRenamesDefaultProject(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1))
		f.mustRun(spec, Up{})
		f.Edit(func(account *simulator.Account) {
			findProject(account, "default").IsDefault = false
			findProject(account, "flotilla.shop").IsDefault = true
		})
		f.assertNote(f.mustRun(spec, Down{}).Report, diag.ResourceKept, "default project")
		f.assertCounts(0, 0)
		f.assertNoWrites(spec, Down{})
	})
}

func TestExpiredLockWithResourceIsTakenOver(t *testing.T) {
	runWithSimulator(t, simulator.Config{}, func(f *fixture) {
		spec := newSpec(newGroup("db", 1))
		f.stopAtMatchingWrite(spec, Up{}, dropletCreatePrefix, 1, killedRemotely)
		f.Edit(func(account *simulator.Account) {
			account.AddDroplet("unowned").Project = findProject(account, "flotilla.shop.lock").ID
		})
		f.mustRun(spec, Up{})
		f.mustRun(spec, Down{})
		f.assertCounts(1, 0)
	})
}
