package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/mitchellh/go-wordwrap"
	"github.com/spf13/cobra"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

func (a *app) newSimulatorCommand() *cobra.Command {
	config := defaultSimulatorConfig
	var listenAddress string
	var faultNames []string
	command := &cobra.Command{
		Use:   "simulator",
		Short: "Serve a simulated DigitalOcean API",
		Long: `Serves a simulated DigitalOcean API on a loopback address, for other clients and
for testing scripts. It prints its URL, accepts any token, and keeps its state
only in memory. The account contains the public keys in ~/.ssh. GET
/simulator/account returns the full account state, including each droplet's
user_data.

Faults:
` + describeFaults(),
		Example: `  flotilla simulator --listen 127.0.0.1:8080 --fault 500-after,listing-lag &
  DIGITALOCEAN_API_URL=http://127.0.0.1:8080 DIGITALOCEAN_TOKEN=any flotilla up`,
		Args: acceptArgs(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			return a.runSimulator(command.Context(), listenAddress, config, faultNames)
		},
	}
	flags := command.Flags()
	flags.StringVar(&listenAddress, "listen", "127.0.0.1:8080",
		"the loopback `address` to listen on; port 0 selects a free port")
	flags.Float64Var(&config.Speed, "speed", config.Speed, "time scale, as a multiple of real time")
	flags.IntVar(&config.DropletLimit, "droplet-limit", config.DropletLimit, "the account's droplet quota")
	flags.IntVar(&config.IPLimit, "ip-limit", config.IPLimit, "the account's reserved IP quota")
	flags.StringSliceVar(&faultNames, "fault", nil, "enable these `faults`")
	flags.Float64Var(&config.FaultRate, "fault-rate", 0.1, "probability of each fault whose description has \"some\"")
	flags.StringSliceVar(&config.MissingScopes, "without-scope", nil,
		"remove these `scopes`, such as tag:create, from the token")
	flags.Uint64Var(&config.Seed, "seed", 0, "random seed for durations and faults")
	return command
}

func describeFaults() string {
	indent := strings.Repeat(" ", 23)
	var text strings.Builder
	for _, fault := range lists.SortedKeys(simulator.Faults) {
		description := wordwrap.WrapString(simulator.Faults[fault], uint(helpWidth-len(indent)))
		fmt.Fprintf(&text, "\n  %-20s %s", fault, strings.ReplaceAll(description, "\n", "\n"+indent))
	}
	return text.String()
}

func (a *app) runSimulator(
	ctx context.Context, listenAddress string, config simulator.Config, faultNames []string,
) error {
	validNames := lists.Map(lists.SortedKeys(simulator.Faults), func(f simulator.Fault) string { return string(f) })
	for _, name := range faultNames {
		if !slices.Contains(validNames, name) {
			return diag.Errorf(diag.InvalidUsage, "unknown fault %q", name).WithClosestMatch(name, validNames)
		}
		config.Faults = append(config.Faults, simulator.Fault(name))
	}
	isValid := config.Speed > 0 && config.DropletLimit > 0 && config.IPLimit > 0 &&
		config.FaultRate > 0 && config.FaultRate <= 1
	if !isValid {
		return diag.Errorf(diag.InvalidUsage,
			"--speed, --droplet-limit, --ip-limit and --fault-rate must be positive, and --fault-rate at most 1")
	}

	listener, err := listenOnLoopback(listenAddress)
	if err != nil {
		return err
	}
	api := simulator.New(config)
	publicKeys, _ := readPublicKeys()
	api.Edit(func(account *simulator.Account) {
		for i, key := range publicKeys {
			account.AddKey(fmt.Sprint("local-", i+1), key)
		}
	})
	a.stdout.Printf("http://%s\n", listener.Addr())
	a.stderr.PrintNotes("this is a simulation; set DIGITALOCEAN_API_URL to the address above")

	server := &http.Server{Handler: api, ReadHeaderTimeout: time.Minute}
	unregister := context.AfterFunc(ctx, func() { _ = server.Close() }) // Serve then returns ErrServerClosed
	defer unregister()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func listenOnLoopback(address string) (net.Listener, error) {
	tcpAddress, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, diag.Errorf(diag.InvalidUsage, "%w", err)
	}
	if tcpAddress.IP == nil {
		tcpAddress.IP = net.IPv4(127, 0, 0, 1)
	}
	if !tcpAddress.IP.IsLoopback() {
		return nil, diag.Errorf(diag.InvalidUsage,
			"--listen %s is not a loopback address, and the simulator serves user_data without authentication", address)
	}
	return net.ListenTCP("tcp", tcpAddress)
}
