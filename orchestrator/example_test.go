package orchestrator_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/simulator"
)

// Three nodes, each born knowing the addresses of the other two.
func Example() {
	// For a real account, give only the token.
	api := simulator.New(simulator.Config{Speed: 500})
	o, err := orchestrator.New(orchestrator.Config{Token: "any", Transport: api, Pace: api.Pace})
	if err != nil {
		log.Fatal(err)
	}

	spec := orchestrator.Spec{Name: "demo", Groups: []orchestrator.Group{{
		Name:  "db",
		Nodes: orchestrator.NodeNames("demo", "db", 3),
		Settings: orchestrator.Settings{
			Region: "nyc3", Size: "s-1vcpu-1gb", Image: "ubuntu-24-04-x64", SSHKeys: []string{"laptop"},
		},
		UserData: func(self orchestrator.Self, cluster *orchestrator.Cluster) (cloudinit.UserData, error) {
			script := []byte("#!/bin/sh\n")
			for _, peer := range cluster.Peers(self) {
				script = fmt.Appendf(script, "echo %s %s >>/etc/hosts\n", peer.IP, peer.Name)
			}
			return cloudinit.Text(string(script)), nil
		},
	}}}

	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
	defer cancel()
	result, err := o.Run(ctx, spec, orchestrator.Up{})
	if err != nil {
		fmt.Println(err, orchestrator.Hints(err))
		return
	}
	for _, node := range result.Nodes {
		fmt.Println(node.Name, node.IP, node.State)
	}
	// Output:
	// demo-db-0 203.0.113.11 assigned
	// demo-db-1 203.0.113.12 assigned
	// demo-db-2 203.0.113.13 assigned
}
