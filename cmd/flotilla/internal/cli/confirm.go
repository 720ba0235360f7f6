package cli

import (
	"bufio"
	"context"
	"slices"
	"strings"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

// confirmPlan prompts on the terminal, and returns nil if the user approves plan.
func (a *app) confirmPlan(ctx context.Context, inv *invocation, plan *orchestrator.Plan) error {
	if !a.isInteractive || a.clusterFilePath == "-" {
		return diag.Errorf(diag.InvalidUsage, "nothing was changed: the confirmation prompt requires a terminal").
			WithHint("add --yes")
	}
	prompt := "Apply these changes? [y/N] "
	acceptedInputs := []string{"y", "yes"}
	if _, isDown := inv.goal.(orchestrator.Down); isDown {
		prompt = "To confirm, type the cluster name: "
		acceptedInputs = []string{plan.Cluster.Name}
	}
	a.stderr.PrintDestructiveSummary(plan)
	a.stderr.Printf("%s", prompt)
	inputs := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n') // EOF declines the plan
		inputs <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case input := <-inputs:
		if !slices.Contains(acceptedInputs, input) {
			return diag.Errorf(diag.InvalidUsage, "nothing was changed: expected %q as confirmation", acceptedInputs[0])
		}
		return nil
	case <-ctx.Done():
		a.stderr.Printf("\n")
		return context.Cause(ctx)
	}
}
