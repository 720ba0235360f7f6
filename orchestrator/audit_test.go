package orchestrator

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/orchestrator/internal/executor"
	"github.com/flotilla/flotilla/orchestrator/internal/planner"
	"github.com/flotilla/flotilla/orchestrator/internal/store"

	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
)

type approvedPlanKey struct{}

// runWithApprovedPlan is like Run, and passes the plan that a user would approve to the audit through ctx.
func runWithApprovedPlan(ctx context.Context, orchestrator *Orchestrator, spec Spec, goal Goal) (*Result, error) {
	snapshot, err := orchestrator.Observe(ctx, spec, goal)
	if err != nil {
		return nil, err
	}
	approved, err := NewPlan(spec, goal, snapshot)
	if err != nil {
		return nil, err
	}
	return orchestrator.Apply(context.WithValue(ctx, approvedPlanKey{}, approved), approved)
}

var (
	placeholderPattern = regexp.MustCompile(`\b2(4\d|5[0-4])\.\d+\.\d+\.\d+\b`)
	// destructiveWritePattern matches a destructive request, and captures the ID or address of its target.
	destructiveWritePattern = regexp.MustCompile(
		`^DELETE /v2/(?:droplets|reserved_ips|firewalls|volumes/snapshots|volumes)/(\S+)|` +
			`^POST /v2/(?:reserved_ips|droplets)/(\S+)/actions .*"(?:unassign|shutdown|power_off)"`)
)

// newAuditTransport checks each write request and records any violation, before it forwards the request to next.
func (f *fixture) newAuditTransport(next http.RoundTripper) http.RoundTripper {
	return transportFunc(func(request *http.Request) (*http.Response, error) {
		if request.Method == http.MethodGet {
			return next.RoundTrip(request)
		}
		description := request.Method + " " + request.URL.Path + " " + peekBody(request)
		violation := cmp.Or(f.findViolation(request.Context(), description),
			f.findUnlistedWrite(request.Context(), description), f.writeHook(description))
		if violation != "" {
			f.mu.Lock()
			f.violations = append(f.violations, fmt.Sprintf("%s: %.200s", violation, description))
			f.mu.Unlock()
		}
		return next.RoundTrip(request)
	})
}

// peekBody returns the body of request, and leaves it readable.
func peekBody(request *http.Request) string {
	if request.Body == nil {
		return ""
	}
	body, _ := io.ReadAll(request.Body)
	request.Body = io.NopCloser(bytes.NewReader(body))
	return string(body)
}

// findViolation returns the rule that request, "METHOD PATH BODY", violates, or "".
func (f *fixture) findViolation(ctx context.Context, request string) string {
	running := executor.GetRunningStep(ctx)
	step := string(running.ID)
	effect := running.Effect
	approved, _ := ctx.Value(approvedPlanKey{}).(*Plan)
	match := destructiveWritePattern.FindStringSubmatch(request)
	switch {
	case placeholderPattern.MatchString(request):
		return "the request contains a placeholder address"
	case !effect.IsWrite() && !f.isLockRequest(request):
		return "the request was sent by a read-only step or outside a step"
	case strings.Contains(request, `"detach"`) && effect != plan.EffectDestroy:
		return "step " + step + " is not destructive but detaches a volume"
	case strings.Contains(request, `"disk":true`):
		return "the request grows a disk irreversibly"
	case match == nil:
		return ""
	case strings.HasPrefix(request, "DELETE") && f.isFirewallSource(match[1]):
		return "a firewall still allows the released address"
	case effect != plan.EffectDestroy || !slices.Contains(strings.Split(step, "/"), match[1]+match[2]):
		return "step " + step + " does not declare this destructive write"
	case approved == nil || approved.planner.Traits().Scope == planner.ScopeDestroy || f.isDuplicate(match[1]+match[2]):
		return ""
	case approved.result.Observation().Approval != nil:
		return "" // findUnlistedWrite applies instead
	case approved.result.CanRollBack() && f.isReplacementDroplet(match[1]+match[2]):
		return "" // a rollback removes the replacement droplet
	case approved.result.CanRollBack() && f.isCreatedByRestore(match[1]+match[2]):
		return ""
	case strings.HasPrefix(request, "DELETE /v2/volumes/"+match[1]) && f.Account().Volume(match[1]) == nil:
		return "" // the request is repeated, and has no effect
	case approved.result.CanRollBack() && approved.result.Plan.Goal == getGoalName(Replace{Abort: true}) &&
		f.hasNewerDroplet(parseIntOrZero(match[2])): // the rollback of an abort stops the old droplet again
		return ""
	case !hasApprovedStep(approved, step):
		return "invariant 7: the approved plan lacks step " + step
	}
	return ""
}

func hasApprovedStep(approved *Plan, name string) bool {
	return slices.ContainsFunc(approved.result.Plan.Steps, func(step plan.Step) bool {
		return string(step.ID) == name && len(step.ChangeIndexes) > 0
	})
}

func (f *fixture) isLockRequest(request string) bool {
	path := strings.Fields(request)[1]
	if path == "/v2/projects" {
		return strings.Contains(request, `.lock"`)
	}
	id, isLock := strings.CutPrefix(path, "/v2/projects/")
	f.Edit(func(account *simulator.Account) {
		for _, project := range account.Projects {
			if strings.HasPrefix(id, project.ID) && !strings.HasSuffix(project.Name, ".lock") {
				isLock = false
			}
		}
	})
	return isLock
}

// isDuplicate reports whether target is a duplicate droplet from a resent create, or an IP that no tag records.
func (f *fixture) isDuplicate(target string) (isDuplicate bool) {
	f.Edit(func(account *simulator.Account) {
		if droplet := account.Droplet(parseIntOrZero(target)); droplet != nil {
			isDuplicate = slices.ContainsFunc(account.Droplets, func(other *simulator.Droplet) bool {
				return other != droplet && parseRecord(other).Node == parseRecord(droplet).Node &&
					parseRecord(other).Generation == parseRecord(droplet).Generation &&
					parseRecord(other).Salt != parseRecord(droplet).Salt
			})
		} else if ip, err := netip.ParseAddr(target); err == nil {
			isDuplicate = !slices.ContainsFunc(account.Tags, func(tag *simulator.Tag) bool {
				return strings.Contains(tag.Name, hex.EncodeToString(ip.AsSlice()))
			})
		}
	})
	return isDuplicate
}

// isFirewallSource reports whether address is a source in an inbound rule of one of the cluster's firewalls.
func (f *fixture) isFirewallSource(address string) (isSource bool) {
	f.Edit(func(account *simulator.Account) {
		for _, firewall := range account.Firewalls {
			for _, rule := range firewall.Inbound {
				if strings.HasPrefix(firewall.Name, "flotilla.") && slices.Contains(rule.Sources.Addresses, address) {
					isSource = true
				}
			}
		}
	})
	return isSource
}

// isReplacementDroplet reports whether target is the ID of a deleted droplet, or of a droplet that has the name of an
// older droplet.
func (f *fixture) isReplacementDroplet(target string) (isReplacement bool) {
	f.Edit(func(account *simulator.Account) {
		droplet := account.Droplet(parseIntOrZero(target))
		isDeleted := droplet == nil && parseIntOrZero(target) > 0
		hasOlderDroplet := droplet != nil && account.FindDropletByName(droplet.Name) != droplet
		isReplacement = isDeleted || hasOlderDroplet
	})
	return isReplacement
}

// isCreatedByRestore reports whether target is the ID of a droplet or a volume of an unfinished restore.
func (f *fixture) isCreatedByRestore(target string) (isCreated bool) {
	f.Edit(func(account *simulator.Account) {
		droplet := cmp.Or(account.Droplet(parseIntOrZero(target)), &simulator.Droplet{})
		isCreated = isRestoring(droplet.Tags) || isRestoring(cmp.Or(account.Volume(target), &simulator.Volume{}).Tags)
	})
	return isCreated
}

func (f *fixture) assertNoViolations() {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.assertEqual("writes that violate an invariant", f.violations, "[]")
	f.assertEqual("invariant 10: volumes detached from a running droplet", f.Account().DetachedWhileRunning, "[]")
}

func parseRecord(droplet *simulator.Droplet) (record store.Record) {
	for _, tag := range droplet.Tags {
		if parsed, ok := store.ClusterName("shop").ParseRecord(tag); ok {
			record = parsed
		}
	}
	return record
}

func (f *fixture) hasNewerDroplet(id int) bool {
	account := f.Account()
	old := account.Droplet(id)
	return old != nil && slices.ContainsFunc(account.Droplets, func(droplet *simulator.Droplet) bool {
		return droplet.Name == old.Name && droplet.ID > id
	})
}
