// Package orchestrator creates clusters of DigitalOcean droplets that know each other from
// first boot. It reserves an IP for each node, renders each node's user_data with all of
// those IPs, creates the droplets concurrently, assigns the IPs, and polls until they are assigned.
//
// [Orchestrator.Run] does all of that in one call. It consists of three calls, of which the second is pure:
//
//	snapshot, err := o.Observe(ctx, spec, goal) // only reads
//	plan, err := orchestrator.NewPlan(spec, goal, snapshot)
//	result, err := o.Apply(ctx, plan) // result is set even if err is
//
// There is no state file: the account is the record. A run may be interrupted at any time and repeated from
// any machine, and each node ends with one droplet and one IP. The package never prints; see [Config.OnEvent].
//
// # Terms
//
// A node is desired, and a droplet exists. A group is a set of nodes that share settings. A [Spec] lists the
// groups, and a [Goal] selects what to do with them. A [Snapshot] is the account as it was read. A [Plan]
// lists the changes that lead from there to the goal. The data types are defined and documented in package [api].
//
// # Errors
//
// Several errors are joined by [errors.Join]. Each has a code, which [diag.CodeOf] returns.
// [Hints] returns the suggested remedies, which are not part of an error's text.
package orchestrator
