package conformance

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/orchestrator"
)

// TestAcceptance costs a few cents on a real account, for up to three droplets, two IPs and two volumes at a time.
// It reads dedicated environment variables, so that it never uses a token that was set for another purpose.
func TestAcceptance(t *testing.T) {
	config := orchestrator.Config{
		APIURL: os.Getenv("FLOTILLA_ACCEPTANCE_URL"), Token: os.Getenv("FLOTILLA_ACCEPTANCE_TOKEN"),
	}
	if config.APIURL == "" || config.Token == "" {
		t.Skip("set FLOTILLA_ACCEPTANCE_URL and FLOTILLA_ACCEPTANCE_TOKEN")
	}
	config.OnEvent = func(event orchestrator.Event) { t.Log(event.Node, event.Stage, event.Detail) }
	region := cmp.Or(os.Getenv("FLOTILLA_ACCEPTANCE_REGION"), "nyc3")
	t.Run("API", func(t *testing.T) { runLifecycle(t, config, region, func(*orchestrator.Group) {}) })
	t.Run("nodes", func(t *testing.T) { checkAssumptions(t, config, region) })
}

// checkSnapshots restores a snapshot of the cluster's only volume, and deletes that and the previous volume.
func checkSnapshots(cluster *testCluster) {
	const name = "acceptance"
	created := cluster.runGoal(orchestrator.CreateSnapshot{Name: name})
	defer cluster.runGoal(orchestrator.DeleteSnapshot{Name: name})
	listed := cluster.runGoal(orchestrator.Status{})
	cluster.requireCondition("the snapshot to be listed by its name and its tag",
		len(created.Bill.Snapshots) == 1 && len(listed.Bill.Snapshots) == 1)
	restored := cluster.runGoal(orchestrator.RestoreSnapshot{Name: name, Unchecked: true})
	cluster.requireCondition("the previous volume to be kept", len(restored.Bill.KeptVolumes) == 1)
	pruned := cluster.runGoal(orchestrator.Up{Prune: true, Volumes: orchestrator.DeleteVolumes})
	cluster.requireCondition("the restored volume to be recognized by its tag",
		pruned.Bill.Volumes == 1 && pruned.Nodes[0].Stale == nil)
}

// runLifecycle runs the goals from reserve to down on one cluster, and checks each result. It calls editGroup
// before the first in-place update.
func runLifecycle(t *testing.T, config orchestrator.Config, region string, editGroup func(*orchestrator.Group)) {
	t.Helper()
	cluster := newTestCluster(t, config)
	defer cluster.deleteResources()
	cluster.spec.Groups = []orchestrator.Group{{
		Name: "n", Nodes: orchestrator.NodeNames(cluster.spec.Name, "n", 2),
		Settings: orchestrator.Settings{
			Region: region, Size: "s-1vcpu-1gb", Image: "debian-13-x64", SSHKeys: []string{},
		},
		Volumes: []orchestrator.Volume{{Name: "data", Size: 1}},
		UserData: func(self orchestrator.Self, _ *orchestrator.Cluster) (cloudinit.UserData, error) {
			return cloudinit.Text(fmt.Sprintf("#cloud-config\nssh_pwauth: false\nfinal_message: voilà %s 🚀\n",
				self.IP)), nil
		},
	}}
	group := &cluster.spec.Groups[0]

	reserved := cluster.runGoal(orchestrator.Reserve{})
	cluster.requireCondition("two IPs in the cluster's project", len(reserved.Bill.IdleIPs) == 2)
	cluster.requireCondition("a second reserve to change nothing", !cluster.runGoal(orchestrator.Reserve{}).Changed)

	var concurrentRuns sync.WaitGroup
	for range 2 {
		concurrentRuns.Go(func() { cluster.runGoal(orchestrator.Up{}) })
	}
	concurrentRuns.Wait()
	initial := cluster.runGoal(orchestrator.Up{})
	cluster.requireCondition("the lock to serialize two concurrent runs", initial.Bill.Droplets == 2)
	cluster.requireCondition("tags and firewalls to be read as they were written",
		!initial.Changed && initial.Nodes[0].Stale == nil)
	node := initial.Nodes[1]
	cluster.requireCondition("each node to be assigned its reserved IP",
		node.HoldsIP && node.IP == reserved.Nodes[1].IP && node.Droplet.PublicIP != node.IP)

	group.Allow = func(*orchestrator.Cluster) ([]orchestrator.Rule, error) {
		return []orchestrator.Rule{{
			Protocol: orchestrator.UDP,
			Ports:    []orchestrator.PortRange{{First: 5000, Last: 5001}},
			From:     orchestrator.Anywhere(),
		}}, nil
	}
	editGroup(group)
	cluster.requireCondition("the firewall to be updated in place", cluster.runGoal(orchestrator.Up{}).Changed)
	cluster.requireCondition("the firewall update to converge", !cluster.runGoal(orchestrator.Up{}).Changed)

	// Unchecked is set because the nodes have no SSH key, and a simulator's addresses must not be dialled.
	replaced := cluster.runGoal(orchestrator.Replace{Nodes: group.Nodes[:1], Unchecked: true})
	cluster.requireCondition("the IP to be assigned to the replacement droplet", len(replaced.Nodes) == 2 &&
		replaced.Nodes[0].HoldsIP && replaced.Nodes[0].Droplet.ID != initial.Nodes[0].Droplet.ID)
	cluster.requireCondition("the volume to be attached to the replacement droplet",
		replaced.Bill.Volumes == 2 && replaced.Bill.KeptVolumes == nil)

	group.Size = "s-1vcpu-2gb"
	group.Volumes[0].Size = 2
	cluster.requireCondition("the volumes to be resized in place", cluster.runGoal(orchestrator.Up{}).Changed)
	cluster.requireCondition("the volume resize to converge", !cluster.runGoal(orchestrator.Up{}).Changed)
	resized := cluster.runGoal(orchestrator.Resize{Nodes: group.Nodes[:1], Unchecked: true})
	cluster.requireCondition("the droplet to be resized", len(resized.Nodes) == 2 &&
		resized.Nodes[0].State == orchestrator.StateAssigned && !slices.Contains(resized.Nodes[0].Stale, "size"))

	group.Nodes = group.Nodes[:1]
	group.Tags = nil
	group.ReservedIP = orchestrator.NoIP
	pruned := cluster.runGoal(orchestrator.Up{Prune: true, Volumes: orchestrator.DeleteVolumes})
	cluster.requireCondition("the IPs to be unassigned and released", pruned.Bill.Droplets == 1 && pruned.Bill.IPs == 0)
	cluster.requireCondition("the pruned node's volume to be deleted", pruned.Bill.Volumes == 1)

	checkSnapshots(cluster)
}
