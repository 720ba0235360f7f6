package orchestrator_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/simulator"
)

func newExampleSpec(nodeCount int) orchestrator.Spec {
	return orchestrator.Spec{Name: "demo", Groups: []orchestrator.Group{{
		Name:  "db",
		Nodes: orchestrator.NodeNames("demo", "db", nodeCount),
		Settings: orchestrator.Settings{
			Region: "nyc3", Size: "s-1vcpu-1gb", Image: "ubuntu-24-04-x64", SSHKeys: []string{"laptop"},
		},
	}}}
}

// Show a plan, and then apply that plan.
func ExampleOrchestrator_Apply() {
	account := simulator.New(simulator.Config{Speed: 500})
	o, err := orchestrator.New(orchestrator.Config{Token: "any", Transport: account, Pace: account.Pace})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	spec := newExampleSpec(2)

	snapshot, err := o.Observe(ctx, spec, orchestrator.Up{})
	if err != nil {
		log.Fatal(err)
	}
	p, err := orchestrator.NewPlan(spec, orchestrator.Up{}, snapshot)
	if err != nil {
		log.Fatal(err)
	}
	for _, change := range p.Changes {
		if change.Op == api.OpCreate {
			fmt.Printf("%s %s (%s): $%.2f a month\n", change.Op, change.Node, change.Code, change.MonthlyCost)
		}
	}

	p.Binding = true // do not spend on any node that is not listed above
	result, err := o.Apply(ctx, p)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Bill.Droplets, "droplets")
	// Output:
	// create demo-db-0 (missing): $6.00 a month
	// create demo-db-1 (missing): $6.00 a month
	// 2 droplets
}

// Save a plan, and apply it later. The run is rejected if it would send a write that the plan does not list.
func ExampleLoadPlan() {
	account := simulator.New(simulator.Config{Speed: 500})
	o, err := orchestrator.New(orchestrator.Config{Token: "any", Transport: account, Pace: account.Pace})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	spec := newExampleSpec(2)

	snapshot, err := o.Observe(ctx, spec, orchestrator.Up{})
	if err != nil {
		log.Fatal(err)
	}
	p, _ := orchestrator.NewPlan(spec, orchestrator.Up{}, snapshot) // Save returns the same error
	var file bytes.Buffer
	if err := p.Save(&file); err != nil {
		log.Fatal(err)
	}

	saved, err := orchestrator.LoadPlan(&file)
	if err != nil {
		log.Fatal(err)
	}
	_, err = o.Run(ctx, newExampleSpec(3), saved)
	fmt.Println(diag.CodeOf(err))
	result, err := o.Run(ctx, spec, saved)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Bill.Droplets, "droplets")
	// Output:
	// plan_inputs_changed
	// 2 droplets
}

// Follow a node's progress.
func ExampleEvent() {
	account := simulator.New(simulator.Config{Speed: 500})
	printStage := func(event orchestrator.Event) {
		if event.Node != "" {
			fmt.Println(event.Node, event.Stage)
		}
	}
	o, err := orchestrator.New(orchestrator.Config{
		Token: "any", Transport: account, Pace: account.Pace, OnEvent: printStage,
	})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := o.Run(context.Background(), newExampleSpec(1), orchestrator.Up{}); err != nil {
		log.Fatal(err)
	}
	// Output:
	// demo-db-0 reserving
	// demo-db-0 creating
	// demo-db-0 booting
	// demo-db-0 assigning
	// demo-db-0 probing
	// demo-db-0 done
}

// Identify an error by its code.
func ExampleHints() {
	account := simulator.New(simulator.Config{Speed: 500, DropletLimit: 2})
	o, err := orchestrator.New(orchestrator.Config{Token: "any", Transport: account, Pace: account.Pace})
	if err != nil {
		log.Fatal(err)
	}
	_, err = o.Run(context.Background(), newExampleSpec(3), orchestrator.Up{})
	fmt.Println(diag.CodeOf(err) == diag.QuotaExceeded)
	fmt.Println(orchestrator.Hints(err)[0])
	// Output:
	// true
	// lower count, or ask DigitalOcean to raise the limit to 3 at https://cloud.digitalocean.com/support
}
