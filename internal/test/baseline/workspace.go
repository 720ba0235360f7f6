// Package baseline creates a cluster with OpenTofu and the DigitalOcean provider. The conformance tests use it to
// check the simulator, and the benchmarks to compare OpenTofu with flotilla.
package baseline

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// configFormat avoids Terraform's "Error: Cycle" with separate assignment resources. Its argument is the node count.
const configFormat = `
terraform {
  required_providers {
    digitalocean = { source = "digitalocean/digitalocean" }
  }
}
resource "digitalocean_floating_ip" "node" {
  count  = %[1]d
  region = "nyc3"
}
resource "digitalocean_droplet" "node" {
  count     = %[1]d
  name      = "bench-node-${count.index}"
  region    = "nyc3"
  size      = "s-1vcpu-1gb"
  image     = "ubuntu-24-04-x64"
  user_data = "#!/bin/sh\necho ${join(" ", digitalocean_floating_ip.node[*].ip_address)}\n"
  lifecycle { create_before_destroy = true }
}
resource "digitalocean_floating_ip_assignment" "node" {
  count      = %[1]d
  ip_address = digitalocean_floating_ip.node[count.index].ip_address
  droplet_id = digitalocean_droplet.node[count.index].id
}
`

// A Workspace is a directory that contains an OpenTofu configuration.
type Workspace struct {
	TofuPath          string // the OpenTofu executable
	ProviderDirectory string // contains terraform-provider-digitalocean
	Directory         string
	APIURL            string
	// RequestsPerSecond is the provider's rate limit; 0 is unlimited.
	RequestsPerSecond int
}

// WriteConfig writes the configuration for a cluster of nodeCount nodes.
func (w Workspace) WriteConfig(nodeCount int) error {
	providerDirectory, err := filepath.Abs(w.ProviderDirectory)
	cliConfig := fmt.Sprintf("provider_installation {\n  dev_overrides { \"digitalocean/digitalocean\" = %q }\n}\n",
		providerDirectory)
	return errors.Join(err,
		os.WriteFile(filepath.Join(w.Directory, "main.tf"), fmt.Appendf(nil, configFormat, nodeCount), 0o600),
		os.WriteFile(filepath.Join(w.Directory, "tofurc"), []byte(cliConfig), 0o600))
}

// RunCommand runs apply or destroy. OpenTofu does not inherit the environment, which may contain a real token.
func (w Workspace) RunCommand(ctx context.Context, args ...string) error {
	command := exec.CommandContext(ctx, w.TofuPath, append(args, "-auto-approve", "-no-color")...)
	command.Dir = w.Directory
	command.Env = []string{
		"HOME=" + w.Directory, "TF_CLI_CONFIG_FILE=tofurc",
		"DIGITALOCEAN_TOKEN=any", "DIGITALOCEAN_API_URL=" + w.APIURL,
		fmt.Sprint("DIGITALOCEAN_REQUESTS_PER_SECOND=", w.RequestsPerSecond),
	}
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("tofu %s: %w\n%s", args[0], err, output[max(len(output)-1500, 0):])
	}
	return nil
}
