package userdata

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// InputKey describes the input that keys the digest of every other input which may have a secret.
const InputKey = "the cluster's key"

const inputDigestLength = 26

// DigestInputs returns a digest of the key and of the functions of spec, by its description. The digests depend on
// digestKey, and not on the account's resources. A node is rendered for its entry in arrivals, and a group's first
// node for every arrival.
func DigestInputs(spec api.Spec, arrivals map[string]api.Arrival, digestKey string) map[string]string {
	current := state.Discover(store.ClusterName(spec.Name), state.Listings{}, state.Overrides{})
	r := NewRenderer(state.Resolve(spec, current), NewCache())
	public := map[string]string{}
	secret := map[string]string{}
	for _, g := range state.ListGroups(r.Cluster.Nodes) {
		if g.Allow == nil {
			continue
		}
		rules, _ := g.Allow(r.Views.Common.Cluster) // planning reports an error
		for _, rule := range rules {
			public["the firewall rules of group "+g.Name] += fmt.Sprintln(rule.Protocol, rule.Ports)
			isFromAnywhere := slices.Equal(rule.From, api.Anywhere()) && len(rule.Tags)+len(rule.LoadBalancers) == 0
			if isFromAnywhere {
				public["the firewall rules of group "+g.Name] += "from anywhere\n"
			} else {
				secret["the sources of a firewall rule"] += fmt.Sprintln(rule.From, rule.Tags, rule.LoadBalancers)
			}
		}
	}
	for i, inputs := range r.evaluateNodeInputs(arrivals) {
		group := r.Cluster.Nodes[i].Group
		public["the user_data of group "+group] += inputs.redactedSums
		public["the files of group "+group] += inputs.redactedFileSums
		secret["a sensitive value in a file or in on_change"] += inputs.fileSecretSums
		public["the probes of group "+group] += inputs.probePorts
		secret["a sensitive value in user_data"] += inputs.secretSums
		secret["the text of a ready, leave or drain block"] += inputs.probeSums
	}

	digests := map[string]string{}
	for description, value := range public {
		digests[description] = store.ComputeDigest(inputDigestLength, digestKey, value)
	}
	if spec.Key != "" {
		digests[InputKey] = store.ComputeDigest(inputDigestLength, digestKey, spec.Key)
	}
	// As in a record, a secret is protected by the cluster's key, or else by Argon2.
	for description, value := range secret {
		if value == "" {
			continue
		}
		if spec.Key == "" {
			value = string(store.DeriveArgon2Key(sha256.Sum256([]byte(value)), current.Name, digestKey))
		}
		digests[description] = store.ComputeDigest(inputDigestLength, digestKey, spec.Key, value)
	}
	return digests
}

// nodeInputs has the concatenated results of one node's functions.
type nodeInputs struct {
	redactedSums, probePorts              string
	redactedFileSums                      string
	secretSums, fileSecretSums, probeSums string // of text that may have a secret
}

func (r *Renderer) evaluateNodeInputs(arrivals map[string]api.Arrival) []nodeInputs {
	results := make([]nodeInputs, len(r.Cluster.Nodes))
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for i, n := range r.Cluster.Nodes {
		nodeArrivals := []api.Arrival{cmp.Or(arrivals[n.Name], api.Founding)}
		if n.Index == 0 {
			nodeArrivals = []api.Arrival{api.Founding, api.Joining, api.Replacing}
		}
		workers.Go(func() error {
			for _, arrival := range nodeArrivals {
				r.addNodeInputs(&results[i], n, arrival)
			}
			return nil
		})
	}
	_ = workers.Wait() // a function that fails counts as an empty input, and planning reports it if it is needed
	return results
}

func (r *Renderer) addNodeInputs(inputs *nodeInputs, n *state.Node, arrival api.Arrival) {
	view := r.Views.ForGroup(n.Group)
	self := view.NewSelf(n, arrival)
	userData, _ := Evaluate(n, self, view)
	redacted := slices.Clone(userData)
	for i, part := range redacted {
		redacted[i].Content = cmp.Or(part.Redacted, part.Content)
	}
	inputs.redactedSums += fmt.Sprintf("%x", redacted.Sum())
	if slices.ContainsFunc(userData, func(part cloudinit.Part) bool { return part.Redacted != "" }) {
		inputs.secretSums += fmt.Sprintf("%x", sumSecrets(userData.Secrets()))
	}

	if n.GroupSpec.Files != nil {
		files, _ := n.GroupSpec.Files(self, view.Cluster)
		inputs.redactedFileSums += fmt.Sprintf("%x", files.Redact().Sum())
		if secrets := files.Texts().Secrets(); len(secrets) > 0 {
			inputs.fileSecretSums += fmt.Sprintf("%x", sumSecrets(secrets))
		}
	}

	self.Droplet = r.Views.Full.Droplets[n.Group][n.Index]
	if ready := n.GroupSpec.Ready; ready != nil {
		evaluated, _ := ready(self, view.Cluster)
		inputs.addProbe("ready", evaluated)
	}
	if leave := n.GroupSpec.Leave; leave != nil {
		evaluated, _ := leave(self, r.Views.Full)
		inputs.addProbe("leave", evaluated)
	}
	if drain := n.GroupSpec.Drain; drain != nil {
		evaluated, _ := drain(self, r.Views.Full)
		inputs.addProbe("drain", evaluated)
	}
}

// addProbe omits the working directory, which differs between machines.
func (inputs *nodeInputs) addProbe(block string, p api.Probe) {
	inputs.probePorts += fmt.Sprintln(block, p.TCP)
	if p.HTTP != "" || p.SSH != "" || len(p.Command) > 0 {
		inputs.probeSums += store.ComputeDigest(inputDigestLength, fmt.Sprintf("%q %q %q", p.HTTP, p.SSH, p.Command))
	}
}
