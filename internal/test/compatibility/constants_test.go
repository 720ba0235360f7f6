package compatibility_test

import (
	"testing"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/orchestrator"
	"github.com/flotilla/flotilla/orchestrator/clusterfile"
)

// Each constant is assigned to a field of its type, because several of the types have no public name.
func TestOrchestratorConstantValues(t *testing.T) {
	assertConstant(t, "EachIP", orchestrator.Group{ReservedIP: orchestrator.EachIP}.ReservedIP, 0)
	assertConstant(t, "NoIP", orchestrator.Group{ReservedIP: orchestrator.NoIP}.ReservedIP, 1)
	assertConstant(t, "SharedIP", orchestrator.Group{ReservedIP: orchestrator.SharedIP}.ReservedIP, 2)

	assertConstant(t, "KeepVolumes", orchestrator.Down{Volumes: orchestrator.KeepVolumes}.Volumes, 1)
	assertConstant(t, "DeleteVolumes", orchestrator.Down{Volumes: orchestrator.DeleteVolumes}.Volumes, 2)

	assertConstant(t, "TCP", orchestrator.Rule{Protocol: orchestrator.TCP}.Protocol, "tcp")
	assertConstant(t, "UDP", orchestrator.Rule{Protocol: orchestrator.UDP}.Protocol, "udp")
	assertConstant(t, "ICMP", orchestrator.Rule{Protocol: orchestrator.ICMP}.Protocol, "icmp")

	assertConstant(t, "Founding", orchestrator.Self{Arrival: orchestrator.Founding}.Arrival, "founding")
	assertConstant(t, "Joining", orchestrator.Self{Arrival: orchestrator.Joining}.Arrival, "joining")
	assertConstant(t, "Replacing", orchestrator.Self{Arrival: orchestrator.Replacing}.Arrival, "replacing")

	assertConstant(t, "StateMissing", orchestrator.NodeStatus{State: orchestrator.StateMissing}.State, "missing")
	assertConstant(t, "StateCreating", orchestrator.NodeStatus{State: orchestrator.StateCreating}.State, "creating")
	assertConstant(t, "StateActive", orchestrator.NodeStatus{State: orchestrator.StateActive}.State, "active")
	assertConstant(t, "StateAssigned", orchestrator.NodeStatus{State: orchestrator.StateAssigned}.State, "assigned")
	assertConstant(t, "StateReady", orchestrator.NodeStatus{State: orchestrator.StateReady}.State, "ready")
	assertConstant(t, "StateOff", orchestrator.NodeStatus{State: orchestrator.StateOff}.State, "off")

	assertConstant(t, "Done", orchestrator.Event{Stage: orchestrator.Done}.Stage, "done")
	assertConstant(t, "Removed", orchestrator.Event{Stage: orchestrator.Removed}.Stage, "removed")
	assertConstant(t, "Failed", orchestrator.Event{Stage: orchestrator.Failed}.Stage, "failed")
}

func TestCloudinitConstantValues(t *testing.T) {
	const maxSize int64 = cloudinit.MaxSize // compiles only while MaxSize is untyped or an int64
	assertConstant(t, "MaxSize", maxSize, 65536)
	assertAssignable[int](cloudinit.MaxSize)
}

func TestClusterfileConstantValues(t *testing.T) {
	const defaultName string = clusterfile.DefaultName
	assertConstant(t, "DefaultName", defaultName, "flotilla.hcl")
}
