package plan

import (
	"fmt"
	"math/big"
	"slices"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// An ApprovalPolicy selects what an approved plan limits.
type ApprovalPolicy int

// The approval policies.
const (
	// ApproveDestruction rejects a destructive step that the approved plan lacks, or has later.
	ApproveDestruction ApprovalPolicy = iota
	// ApproveSpending also rejects a change that costs money and that the approved plan lacks.
	ApproveSpending
)

// NewChangedError returns the error for a plan that exceeds the approved plan. The message continues "would now".
func NewChangedError(format string, args ...any) error {
	return diag.Errorf(diag.PlanChanged, "the account has changed since the plan was made, which would now "+format,
		args...).WithHint("run the command again to see the new plan")
}

// Verify returns an error if current, which was computed under the lock, exceeds approved.
func Verify(current, approved *Plan, policy ApprovalPolicy) error {
	if err := verifyDestruction(current, approved); err != nil || policy == ApproveDestruction {
		return err
	}
	isApproved := map[string]bool{}
	for _, change := range approved.Changes {
		isApproved[describeChange(change)] = true
	}
	// Other operations cost nothing, or only finish what another run has started.
	spendingOps := []api.Op{
		api.OpReserve, api.OpCreate, api.OpReplace, api.OpVolume, api.OpResize, api.OpSnapshot, api.OpImport,
	}
	for _, change := range current.Changes {
		if slices.Contains(spendingOps, change.Op) && !isApproved[describeChange(change)] {
			return NewChangedError("also %s", describeChange(change))
		}
	}
	return nil
}

func describeChange(change api.Change) string {
	if change.Node == "" {
		return fmt.Sprintf("make a change of kind %q", change.Op)
	}
	return string(change.Op) + " " + change.Node
}

func verifyDestruction(current, approved *Plan) error {
	destructive := lists.Filter(current.Steps, func(step Step) bool { return step.Effect == EffectDestroy })
	if len(destructive) == 0 {
		return nil
	}
	// Only steps that are still to be done can be overtaken.
	bitIndexes := map[StepID]int{}
	for _, step := range current.Steps {
		if step.Effect != EffectNone {
			bitIndexes[step.ID] = len(bitIndexes)
		}
	}
	currentAncestors := computeAncestors(current.Steps, bitIndexes)
	approvedAncestors := computeAncestors(approved.Steps, bitIndexes)
	isApproved := map[StepID]bool{}
	for _, step := range approved.Steps {
		isApproved[step.ID] = step.Effect == EffectDestroy
	}
	for _, step := range destructive {
		change := current.Changes[step.ChangeIndexes[0]]
		if !isApproved[step.ID] {
			return NewChangedError("also %s: %s", describeChange(change), change.Reason)
		}
		if new(big.Int).AndNot(approvedAncestors[step.ID], currentAncestors[step.ID]).Sign() != 0 {
			return NewChangedError("%s earlier than it showed", describeChange(change))
		}
	}
	return nil
}

// computeAncestors returns, for each step, the set of steps in bitIndexes that it depends on transitively.
func computeAncestors(steps []Step, bitIndexes map[StepID]int) map[StepID]*big.Int {
	sets := map[StepID]*big.Int{}
	for _, step := range steps {
		set := new(big.Int)
		for _, id := range step.DependsOn {
			set.Or(set, sets[id])
			if bitIndex, exists := bitIndexes[id]; exists {
				set.SetBit(set, bitIndex, 1)
			}
		}
		sets[step.ID] = set
	}
	return sets
}
