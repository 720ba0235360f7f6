package api

import (
	"time"
)

// An Event reports the progress of a node or, if Node is empty, of the whole run.
type Event struct {
	Node   string
	Stage  Stage
	Detail string
	// Until is set while the run waits for the API's rate limit.
	Until time.Time
	// TotalCount is set if the event reports the progress of a rollout, which has updated DoneCount of that many nodes.
	DoneCount, TotalCount int
}

// A Stage is the operation that is in progress on a node.
type Stage string

// The stages. A node's last event has StageDone, StageRemoved or StageFailed.
const (
	StageReserving Stage = "reserving"
	StageWaiting   Stage = "waiting" // for other nodes
	StageCreating  Stage = "creating"
	StageBooting   Stage = "booting"
	StageAssigning Stage = "assigning"
	StageProbing   Stage = "probing"
	StageUpdating  Stage = "updating" // its managed files
	StageDraining  Stage = "draining"
	StageStopping  Stage = "stopping"
	StageAttaching Stage = "attaching"
	StageResizing  Stage = "resizing"
	StageStarting  Stage = "starting"
	StageLeaving   Stage = "leaving"
	StageDeleting  Stage = "deleting"
	StageReleasing Stage = "releasing"
	StageDone      Stage = "done"
	StageRemoved   Stage = "removed"
	StageFailed    Stage = "failed"
)
