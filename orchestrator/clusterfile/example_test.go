package clusterfile_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

// Load a cluster file with a variable. The spec can be passed to an orchestrator.
func ExampleLoad() {
	const source = `
variable "members" { type = number }
cluster {
  name   = "demo"
  region = "nyc3"
  size   = "s-1vcpu-1gb"
  image  = "debian-13-x64"
}
group "db" { count = var.members }
`
	options := clusterfile.Options{
		Stdin:  strings.NewReader(source),
		Inputs: []clusterfile.Input{{Assignment: "members=2"}},
	}
	file, err := clusterfile.Load("-", options) // or the path of a file
	if err != nil {
		log.Fatal(err)
	}
	spec, err := file.Spec()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(spec.Name, spec.Groups[0].Nodes)
	// Output: demo [demo-db-0 demo-db-1]
}
