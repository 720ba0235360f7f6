package compatibility_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/orchestrator"
)

func TestOrchestratorFunctionsAndVariables(*testing.T) {
	assertAssignable[func() []netip.Prefix](orchestrator.Anywhere)
	assertAssignable[func(orchestrator.Spec, string) (orchestrator.Credentials, error)](orchestrator.ClientCertificate)
	assertAssignable[func(error) []orchestrator.Hint](orchestrator.Hints)
	assertAssignable[func(orchestrator.Config) (*orchestrator.Orchestrator, error)](orchestrator.New)
	assertAssignable[func(orchestrator.Spec, orchestrator.Goal, *orchestrator.Snapshot) (*orchestrator.Plan, error)](
		orchestrator.NewPlan)
	assertAssignable[func(orchestrator.Spec, *orchestrator.Snapshot) (*orchestrator.Preview, error)](
		orchestrator.NewPreview)
	assertAssignable[func(string, string, int) []string](orchestrator.NodeNames)
	assertAssignable[func(int) orchestrator.PortRange](orchestrator.Port)
	assertAssignable[func(orchestrator.Spec, string, int) (string, error)](orchestrator.Secret)

	assertType[error](&orchestrator.ErrInputMissing)
	assertType[error](&orchestrator.ErrNotProbed)
	assertType[error](&orchestrator.ErrNamesake)
}

func TestOrchestratorConfigAndMethods(*testing.T) {
	var config orchestrator.Config
	assertType[string](&config.Token)
	assertType[string](&config.APIURL)
	assertType[http.RoundTripper](&config.Transport)
	assertType[[]string](&config.PublicKeys)
	assertType[map[string]string](&config.IdentityFiles)
	assertType[string](&config.HostKeys)
	assertType[func() float64](&config.Pace)
	assertType[func(context.Context, orchestrator.Attempt) error](&config.Prober)
	assertType[func(orchestrator.Event)](&config.OnEvent)
	assertType[func(orchestrator.Hint) string](&config.Wording)
	assertType[*slog.Logger](&config.Logger)

	var client orchestrator.Orchestrator
	assertAssignable[func(context.Context, *orchestrator.Plan) (*orchestrator.Result, error)](client.Apply)
	assertAssignable[func(context.Context) ([]netip.Addr, error)](client.IdleIPs)
	assertAssignable[func(context.Context) ([]orchestrator.Summary, error)](client.List)
	assertAssignable[func(context.Context, orchestrator.Spec, orchestrator.Goal) (*orchestrator.Snapshot, error)](
		client.Observe)
	assertAssignable[func(context.Context, orchestrator.Spec, orchestrator.Goal) (*orchestrator.Result, error)](
		client.Run)
	assertAssignable[func(context.Context, orchestrator.Spec, ...string) ([]*orchestrator.Shell, error)](client.Shells)

	var preview orchestrator.Preview
	assertType[*orchestrator.Cluster](&preview.Cluster)
	assertType[bool](&preview.ShowSensitive)
	assertType[[]error](&preview.Warnings)
	assertAssignable[func() error](preview.Check)
	assertAssignable[func(orchestrator.Self, cloudinit.UserData) (string, error)](preview.Encode)
	assertAssignable[func(string) (orchestrator.Self, error)](preview.Self)
	assertAssignable[func(orchestrator.Self) (cloudinit.UserData, error)](preview.UserData)

	var shell orchestrator.Shell
	assertType[string](&shell.Node)
	assertAssignable[func(context.Context, bool, io.Writer) error](shell.Logs)
	assertAssignable[func(context.Context, string, orchestrator.Streams) (int, error)](shell.Run)

	var streams orchestrator.Streams
	assertType[io.Reader](&streams.Stdin)
	assertType[io.Writer](&streams.Stdout)
	assertType[io.Writer](&streams.Stderr)

	var credentials orchestrator.Credentials
	assertType[string](&credentials.CA)
	assertType[string](&credentials.Certificate)
	assertType[string](&credentials.Key)
}

func TestGoalTypes(*testing.T) {
	var up orchestrator.Up
	assertAssignable[orchestrator.Goal](up)
	assertType[bool](&up.Prune)
	assertType[bool](&up.Wait)
	assertType[bool](&up.Unchecked)
	assertType[orchestrator.Fate](&up.Volumes)

	assertAssignable[orchestrator.Goal](orchestrator.Reserve{})

	var replace orchestrator.Replace
	assertAssignable[orchestrator.Goal](replace)
	assertType[[]string](&replace.Nodes)
	assertType[bool](&replace.Stale)
	assertType[bool](&replace.Abort)
	assertType[time.Duration](&replace.Timeout)
	assertType[bool](&replace.DeleteFirst)
	assertType[bool](&replace.Unchecked)
	assertType[bool](&replace.NoRollback)

	var resize orchestrator.Resize
	assertAssignable[orchestrator.Goal](resize)
	assertType[[]string](&resize.Nodes)
	assertType[bool](&resize.Stale)
	assertType[bool](&resize.Unchecked)

	var failover orchestrator.Failover
	assertAssignable[orchestrator.Goal](failover)
	assertType[string](&failover.Node)
	assertType[bool](&failover.Unchecked)

	var down orchestrator.Down
	assertAssignable[orchestrator.Goal](down)
	assertType[bool](&down.KeepIPs)
	assertType[bool](&down.AnyID)
	assertType[orchestrator.Fate](&down.Volumes)

	var status orchestrator.Status
	assertAssignable[orchestrator.Goal](status)
	assertType[bool](&status.ByName)
}

func TestSpecTypes(*testing.T) {
	var spec orchestrator.Spec
	assertType[string](&spec.Name)
	assertType[string](&spec.ID)
	assertType[bool](&spec.Protect)
	assertType[string](&spec.Key)
	assertType[error](&spec.KeyMissing)
	assertType[[]orchestrator.Group](&spec.Groups)
	assertType[func() []string](&spec.Secrets)
	assertAssignable[func() error](spec.Validate)

	var group orchestrator.Group
	assertType[string](&group.Name)
	assertType[[]string](&group.Nodes)
	assertType[orchestrator.Settings](&group.Settings)
	assertType[string](&group.Region) // promoted from the embedded Settings
	assertType[orchestrator.IPMode](&group.ReservedIP)
	assertType[[]netip.Addr](&group.IPs)
	assertType[[]orchestrator.Volume](&group.Volumes)
	assertType[[]string](&group.DependsOn)
	assertType[[]string](&group.UsesDroplets)
	assertType[func(orchestrator.Self, *orchestrator.Cluster) (cloudinit.UserData, error)](&group.UserData)
	assertType[[]string](&group.SkipChecks)
	assertType[cloudinit.Boot](&group.Boot)
	assertType[bool](&group.TLS)
	assertType[func(orchestrator.Self, *orchestrator.Cluster) (orchestrator.Probe, error)](&group.Ready)
	assertType[func(orchestrator.Self, *orchestrator.Cluster) (orchestrator.Probe, error)](&group.Leave)
	assertType[string](&group.SSHUser)
	assertType[bool](&group.NoFirewall)
	assertType[func(*orchestrator.Cluster) ([]orchestrator.Rule, error)](&group.Allow)
	assertAssignable[func() string](group.User)

	var settings orchestrator.Settings
	assertType[string](&settings.Region)
	assertType[string](&settings.Size)
	assertType[string](&settings.Image)
	assertType[string](&settings.VPC)
	assertType[string](&settings.Project)
	assertType[[]string](&settings.Tags)
	assertType[[]string](&settings.SSHKeys)
	assertType[bool](&settings.IPv6)
	assertType[bool](&settings.Monitoring)
	assertType[bool](&settings.Backups)

	var volume orchestrator.Volume
	assertType[string](&volume.Name)
	assertType[int](&volume.Size)
	assertType[string](&volume.Mount)
	assertType[string](&volume.Filesystem)

	var probe orchestrator.Probe
	assertType[int](&probe.TCP)
	assertType[string](&probe.HTTP)
	assertType[string](&probe.SSH)
	assertType[[]string](&probe.Command)
	assertType[func(context.Context) error](&probe.Func)
	assertType[string](&probe.Dir)
	assertType[bool](&probe.Sensitive)

	var rule orchestrator.Rule
	assertStringKind(rule.Protocol)
	assertType[[]orchestrator.PortRange](&rule.Ports)
	assertType[[]netip.Prefix](&rule.From)
	assertType[[]string](&rule.Tags)
	assertType[[]string](&rule.LoadBalancers)
	assertType[bool](&rule.Sensitive)

	var ports orchestrator.PortRange
	assertType[int](&ports.First)
	assertType[int](&ports.Last)
	assertAssignable[func() string](ports.String)
}

func TestCallbackArgumentTypes(*testing.T) {
	var cluster orchestrator.Cluster
	assertType[string](&cluster.Name)
	assertType[[]orchestrator.Node](&cluster.Nodes)
	assertType[map[string][]orchestrator.Droplet](&cluster.Droplets)
	assertAssignable[func(string) []orchestrator.Node](cluster.Group)
	assertAssignable[func(orchestrator.Self) []orchestrator.Node](cluster.Peers)

	var node orchestrator.Node
	assertType[string](&node.Name)
	assertType[string](&node.Group)
	assertType[int](&node.Index)
	assertType[string](&node.Region)
	assertType[netip.Addr](&node.IP)
	assertType[bool](&node.Placeholder)

	var droplet orchestrator.Droplet
	assertType[int](&droplet.ID)
	assertType[string](&droplet.Name)
	assertType[netip.Addr](&droplet.PublicIP)
	assertType[netip.Addr](&droplet.PrivateIP)
	assertType[bool](&droplet.Placeholder)

	var self orchestrator.Self
	assertType[orchestrator.Node](&self.Node)
	assertType[string](&self.Name) // promoted from the embedded Node
	assertStringKind(self.Arrival)
	assertType[orchestrator.Droplet](&self.Droplet)

	var attempt orchestrator.Attempt
	assertType[orchestrator.Droplet](&attempt.Droplet)
	assertType[string](&attempt.Host)
	assertType[func(context.Context) error](&attempt.Try)

	var event orchestrator.Event
	assertType[string](&event.Node)
	assertStringKind(event.Stage)
	assertType[string](&event.Detail)
	assertType[time.Time](&event.Until)
}

func TestPlanAndResultTypes(*testing.T) {
	var plan orchestrator.Plan
	assertType[orchestrator.Report](&plan.Report)
	assertType[[]string](&plan.Notes) // promoted from the embedded Report
	assertType[string](&plan.Account)
	assertType[[]orchestrator.Change](&plan.Changes)
	assertType[map[string][]string](&plan.SSHKeys)
	assertType[bool](&plan.Binding)
	assertType[<-chan struct{}](&plan.Interrupt)
	for _, quota := range plan.Quotas {
		assertType[string](&quota.What)
		assertType[int](&quota.Used)
		assertType[int](&quota.Need)
		assertType[int](&quota.Limit)
		assertAssignable[func() bool](quota.Fits)
	}

	var change orchestrator.Change
	assertStringKind(change.Op)
	assertType[string](&change.Node)
	assertType[string](&change.Reason)
	assertType[float64](&change.MonthlyCost)

	var result orchestrator.Result
	assertType[orchestrator.Report](&result.Report)
	assertType[[]string](&result.Notes) // promoted from the embedded Report
	assertType[bool](&result.Begun)
	assertType[bool](&result.Changed)
	assertType[bool](&result.RolledBack)
	assertType[map[string]string](&result.BootLogs)
}

func TestReportTypes(*testing.T) {
	var report orchestrator.Report
	assertType[*orchestrator.Cluster](&report.Cluster)
	assertType[[]orchestrator.NodeStatus](&report.Nodes)
	assertType[[]orchestrator.Opening](&report.Openings)
	assertType[orchestrator.Bill](&report.Bill)
	assertType[[]string](&report.Notes)
	assertType[[]error](&report.Warnings)
	assertType[bool](&report.WrongKey)

	var status orchestrator.NodeStatus
	assertType[orchestrator.Node](&status.Node)
	assertType[string](&status.Name) // promoted from the embedded Node
	assertType[orchestrator.Droplet](&status.Droplet)
	assertType[[]int](&status.OtherDroplets)
	assertStringKind(status.State)
	assertType[bool](&status.HoldsIP)
	assertType[bool](&status.SharesIP)
	assertType[[]string](&status.Stale)
	assertType[bool](&status.StaleUnknown)
	assertType[bool](&status.Unready)
	assertType[string](&status.HostKey)
	assertType[string](&status.SSHUser)
	assertType[bool](&status.Departed)

	var opening orchestrator.Opening
	assertType[string](&opening.Group)
	assertStringKind(opening.Protocol)
	assertType[orchestrator.PortRange](&opening.Ports)
	assertType[[]netip.Prefix](&opening.From)
	assertType[[]string](&opening.Tags)
	assertType[[]string](&opening.LoadBalancers)
	assertType[bool](&opening.Sensitive)
	assertAssignable[bool](opening.Covers(orchestrator.TCP, int(22)))

	var bill orchestrator.Bill
	assertType[int](&bill.Droplets)
	assertType[int](&bill.IPs)
	assertType[int](&bill.Volumes)
	assertType[[]orchestrator.KeptVolume](&bill.KeptVolumes)
	assertType[[]netip.Addr](&bill.IdleIPs)
	assertType[float64](&bill.IdleMonthly)
	assertType[float64](&bill.Monthly)

	var volume orchestrator.KeptVolume
	assertType[string](&volume.Name)
	assertType[int](&volume.Size)
	assertType[float64](&volume.Monthly)

	var summary orchestrator.Summary
	assertType[string](&summary.Name)
	assertType[time.Time](&summary.Created)
	assertType[orchestrator.Bill](&summary.Bill)
	assertType[string](&summary.Lock)
	assertType[[]string](&summary.HalfReplaced)
	for _, unmanaged := range summary.Strays {
		assertType[orchestrator.Droplet](&unmanaged.Droplet)
		assertType[int](&unmanaged.ID) // promoted from the embedded Droplet
		assertType[float64](&unmanaged.Monthly)
	}
}

func TestErrorTypes(*testing.T) {
	var groupError orchestrator.GroupError
	assertAssignable[error](&groupError)
	assertType[string](&groupError.Group)
	assertType[error](&groupError.Err)
	assertAssignable[func() error](groupError.Unwrap)

	var nodeError orchestrator.NodeError
	assertAssignable[error](&nodeError)
	assertType[[]string](&nodeError.Nodes)
	assertType[error](&nodeError.Err)
	assertAssignable[func() error](nodeError.Unwrap)

	var hint orchestrator.Hint
	assertAssignable[func() string](hint.String)
}
