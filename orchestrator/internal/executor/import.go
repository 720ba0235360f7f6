package executor

import (
	"context"

	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
	"github.com/flotilla/flotilla/orchestrator/internal/userdata"
)

func (t *task) recordImport(ctx context.Context, action plan.RecordImport) error {
	renderer := t.getImportRenderer()
	scheme, settings, err := renderer.DescribeImport(renderer.Cluster.GetNode(action.Key))
	if err != nil {
		return err
	}
	record := store.Record{
		Node: action.Key, Generation: action.Generation, Arrival: string(userdata.ImportArrival), Claim: action.Claim,
		Salt: store.NewSalt(t.getBatch()),
	}
	record.Digests = store.EncodeDigests(scheme, record.Salt, settings)
	return t.applyTagChanges(ctx, []store.TagChange{{DropletID: action.ID, Tag: t.planned.Name.RecordTag(record)}})
}
