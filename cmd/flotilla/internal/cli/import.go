package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/orchestrator"
)

func (a *app) newImportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "import NODE DROPLET [NODE DROPLET...]",
		Short: "Make running droplets nodes, with their IPs and volumes",
		Long: `DROPLET is a name or an ID. Nothing is restarted, renamed, unassigned or
detached: the droplets get the cluster's tags and their groups' firewalls. Import
all members of a running cluster together. The import is rejected if a firewall
would close a port that a droplet listens on, or would open any. From then on,
down deletes the droplets, and a node is replaced only by name.

--undo NODE... gives the droplets back, with their IPs and volumes.`,
		Example: "  flotilla import shop-db-0 db1 shop-db-1 db2\n" +
			"  flotilla import shop-db-0 db1 --volume data=db1-data --volume wal=db1-wal\n" +
			"  flotilla import --undo shop-db-0",
		ValidArgsFunction: a.completeNodes,
	}
	inv := newInvocation(command)
	var goal orchestrator.Import
	flags := command.Flags()
	isUndo := flags.Bool("undo", false, "give back the imported droplets of the nodes")
	volumes := flags.StringArray("volume", nil, "select the block of a volume, as `BLOCK=NAME`")
	flags.BoolVar(&goal.Unchecked, "unchecked", false, "continue if a firewall closes or opens ports")
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		if *isUndo {
			if len(args) == 0 || len(*volumes) > 0 {
				return diag.Errorf(diag.InvalidUsage, "import --undo requires node names, and takes no --volume").
					WithHint("the usage is `flotilla import --undo NODE...`")
			}
			inv.goal = orchestrator.UndoImport{Nodes: args, Unchecked: goal.Unchecked}
			return a.loadAndRunGoal(command, args, inv)
		}
		goal.Droplets, goal.Volumes, err = parseImports(args, *volumes)
		if err != nil {
			return err
		}
		inv.goal = goal
		inv.checkWholeFile = true
		for _, volume := range *volumes {
			args = append(args, "--volume", volume) // for the resume hint
		}
		return a.loadAndRunGoal(command, args, inv)
	}
	return command
}

func parseImports(args, volumeFlags []string) ([]orchestrator.DropletImport, []orchestrator.VolumeImport, error) {
	if len(args) == 0 || len(args)%2 != 0 {
		return nil, nil, diag.Errorf(diag.InvalidUsage, "import requires pairs of a node and a droplet").
			WithHint("the usage is `flotilla import NODE DROPLET [NODE DROPLET...]`")
	}
	var droplets []orchestrator.DropletImport
	for pair := range slices.Chunk(args, 2) {
		droplets = append(droplets, orchestrator.DropletImport{Node: pair[0], Droplet: pair[1]})
	}
	var volumes []orchestrator.VolumeImport
	for _, value := range volumeFlags {
		block, name, _ := strings.Cut(value, "=")
		if block == "" || name == "" {
			return nil, nil, diag.Errorf(diag.InvalidUsage, "--volume is %q, and must be BLOCK=NAME", value).
				WithHint("give the name of a volume block, and then the volume's name at DigitalOcean")
		}
		volumes = append(volumes, orchestrator.VolumeImport{Block: block, Volume: name})
	}
	return droplets, volumes, nil
}
