package conformance

import (
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
	"github.com/flotilla/flotilla/internal/test/baseline"
)

const volumeConfigFormat = `
resource "digitalocean_volume" "data" {
  name                    = "data"
  region                  = "nyc3"
  size                    = %[1]d
  initial_filesystem_type = "ext4"
}
resource "digitalocean_volume_attachment" "data" {
  volume_id  = digitalocean_volume.data.id
  droplet_id = digitalocean_droplet.node[0].id
}
resource "digitalocean_droplet" "resized" {
  name        = "resized"
  region      = "nyc3"
  size        = "s-1vcpu-%[1]dgb"
  image       = "debian-13-x64"
  resize_disk = false
}
`

func TestSimulatorSupportsOpenTofuApplyAndDestroy(t *testing.T) {
	providerDirectory := os.Getenv("FLOTILLA_TOFU_PROVIDER")
	if providerDirectory == "" {
		t.Skip("set FLOTILLA_TOFU_PROVIDER to the directory of terraform-provider-digitalocean, and add tofu to PATH")
	}
	api := simulator.New(simulator.Config{Speed: 10, DropletLimit: 4})
	server := httptest.NewServer(api)
	defer server.Close()
	workspace := baseline.Workspace{
		TofuPath: "tofu", ProviderDirectory: providerDirectory, Directory: t.TempDir(), APIURL: server.URL,
	}
	if err := workspace.WriteConfig(3); err != nil {
		t.Fatal(err)
	}

	for _, size := range []int{1, 2} {
		volumeConfig := fmt.Appendf(nil, volumeConfigFormat, size)
		if err := os.WriteFile(filepath.Join(workspace.Directory, "volume.tf"), volumeConfig, 0o600); err != nil {
			t.Fatal(err)
		}
		if err := workspace.RunCommand(t.Context(), "apply"); err != nil {
			t.Fatal(err)
		}
	}
	account := api.Account()
	if len(account.Droplets) != 4 {
		t.Fatalf("%d droplets after apply, expected 4", len(account.Droplets))
	}
	if volume := account.Volumes[0]; volume.Size != 2 || volume.DropletID == 0 {
		t.Errorf("volume after the second apply = %+v, expected an attached volume of 2 GiB", volume)
	}
	resizedDroplet := account.FindDropletByName("resized")
	if resizedDroplet.Size != "s-1vcpu-2gb" {
		t.Errorf("droplet size after the second apply = %s, expected s-1vcpu-2gb", resizedDroplet.Size)
	}
	for _, droplet := range lists.Without(account.Droplets, resizedDroplet) {
		if ip := account.FindIPByDroplet(droplet.ID); ip == nil || !strings.Contains(droplet.UserData, ip.Address) {
			t.Errorf("%s: user_data %q does not contain the assigned IP %v", droplet.Name, droplet.UserData, ip)
		}
	}

	if err := workspace.RunCommand(t.Context(), "destroy"); err != nil {
		t.Fatal(err)
	}
	account = api.Account()
	if len(account.Droplets)+len(account.IPs)+len(account.Volumes) > 0 {
		t.Errorf("%d droplets, %d IPs and %d volumes remain after destroy",
			len(account.Droplets), len(account.IPs), len(account.Volumes))
	}
}
