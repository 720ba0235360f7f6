package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

func (a *app) newDownCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "down [CLUSTER]",
		SuggestFor: []string{"destroy"},
		Short:      "Delete all resources that the cluster owns",
		Long: `Deletes the cluster's droplets and firewalls, and releases its IPs. With
CLUSTER, no cluster file is required; if the cluster file has that name, it must
match the cluster. A protected cluster is rejected. A cluster with volumes
requires --keep-volumes or --delete-volumes, as up --prune does.`,
		Example:           "  flotilla down\n  flotilla down etcd --yes\n  flotilla down --keep-ips",
		Args:              acceptArgs(0, 1),
		ValidArgsFunction: completeOnce(a.completeClusters),
	}
	inv := newInvocation(command)
	volumes := addVolumeFlags(command)
	var goal orchestrator.Down
	command.Flags().BoolVar(&goal.KeepIPs, "keep-ips", false, "keep the reserved IPs, so that the next up reuses them")

	command.RunE = func(command *cobra.Command, args []string) error {
		var clusterName string
		if len(args) == 1 {
			clusterName = strings.ToLower(args[0])
		}
		var err error
		inv.spec, goal.AnyID, err = a.loadSpecForDown(clusterName)
		if err != nil {
			return errors.Join(err, errNothingDeleted)
		}
		goal.Volumes = volumes.policy()
		inv.goal = goal
		return a.runGoal(command, args, inv)
	}
	return command
}

var errNothingDeleted = diag.Errorf(diag.InvalidUsage, "nothing was deleted").
	WithHint("`flotilla down NAME` works in a directory with no cluster file, and `flotilla list` shows the names")

// loadSpecForDown returns the spec of clusterName or, if that is empty, of the cluster file.
// acceptAnyID is true if no cluster file describes clusterName.
func (a *app) loadSpecForDown(clusterName string) (spec orchestrator.Spec, acceptAnyID bool, err error) {
	if clusterName != "" && a.hasNoFileFor(clusterName) {
		return orchestrator.Spec{Name: clusterName}, true, nil
	}
	file, err := a.loadFile()
	if err == nil {
		spec, err = evaluateSpecForDown(file)
	}
	return spec, false, err
}

// hasNoFileFor returns false for an invalid cluster file, because that file may describe clusterName.
func (a *app) hasNoFileFor(clusterName string) bool {
	file, err := a.parseFile()
	if err != nil {
		return errors.Is(err, clusterfile.ErrNoFile)
	}
	nameInFile, err := file.Name()
	if err != nil {
		return errors.Is(err, orchestrator.ErrInputMissing)
	}
	return nameInFile != clusterName
}

// evaluateSpecForDown requires only the name and id in file. It adds the groups, with their nodes if they evaluate.
func evaluateSpecForDown(file *clusterfile.File) (orchestrator.Spec, error) {
	identity, err := file.Identity()
	if err != nil {
		return identity, err
	}
	if spec, err := file.Spec(); err == nil && len(spec.Groups) > 0 {
		return spec, nil
	}
	identity.Groups = lists.Map(file.ListGroupNames(), func(name string) orchestrator.Group {
		return orchestrator.Group{Name: name}
	})
	return identity, nil
}
