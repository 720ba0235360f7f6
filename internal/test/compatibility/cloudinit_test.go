package compatibility_test

import (
	"crypto/sha256"
	"net/netip"
	"testing"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/orchestrator"
)

func TestCloudinitFunctionsAndVariables(*testing.T) {
	assertAssignable[func() []string](cloudinit.Checks)
	assertAssignable[func(string) cloudinit.UserData](cloudinit.Text)
	assertType[error](&cloudinit.ErrTooLarge)
}

func TestCloudinitTypes(*testing.T) {
	var boot cloudinit.Boot
	assertType[bool](&boot.Disabled)
	assertType[time.Duration](&boot.Wait)
	assertType[bool](&boot.NoOutbound)
	assertType[bool](&boot.NoBind)
	assertType[bool](&boot.NoGuard)
	assertAssignable[func() time.Duration](boot.WaitLimit)

	var host cloudinit.Host
	assertType[string](&host.Name)
	assertType[netip.Addr](&host.IP)
	assertType[bool](&host.Shared)
	assertType[bool](&host.Successor)
	assertType[[]cloudinit.Mount](&host.Mounts)
	assertType[string](&host.Image)
	assertType[struct{ CA, Certificate, Key string }](&host.TLS)
	assertType[struct{ Private, Public string }](&host.HostKey)

	var mount cloudinit.Mount
	assertType[string](&mount.Volume)
	assertType[string](&mount.Folder)

	var part cloudinit.Part
	assertType[string](&part.Content)
	assertType[string](&part.ContentType)
	assertType[string](&part.Filename)
	assertType[string](&part.MergeType)
	assertType[string](&part.Redacted)
	assertType[bool](&part.Shown)
	assertType[[]cloudinit.Value](&part.Values)

	var value cloudinit.Value
	assertType[string](&value.Name)
	assertType[string](&value.Lead)
	assertType[string](&value.Text)
	assertType[bool](&value.Secret)

	var problem cloudinit.Problem
	assertAssignable[error](problem)
	assertType[string](&problem.Check)
	assertType[bool](&problem.Warning)
	assertType[string](&problem.Part)
	assertType[int](&problem.Line)
	assertType[string](&problem.Message)
	assertType[string](&problem.Detail)
	assertType[string](&problem.Hint)
	assertAssignable[func() []orchestrator.Hint](problem.Hints)
	assertAssignable[func(error) bool](problem.Is)

	var userData cloudinit.UserData
	assertAssignable[[]cloudinit.Part](userData)
	assertAssignable[func(cloudinit.Boot, cloudinit.Host, ...string) []cloudinit.Problem](userData.Check)
	assertAssignable[func(cloudinit.Boot, cloudinit.Host) (string, error)](userData.Encode)
	assertAssignable[func() cloudinit.UserData](userData.Redact)
	assertAssignable[func() []string](userData.Secrets)
	assertAssignable[func() bool](userData.SetsHostKeys)
	assertAssignable[func() [sha256.Size]byte](userData.Sum)
	assertAssignable[func() cloudinit.UserData](userData.Tidy)
}
