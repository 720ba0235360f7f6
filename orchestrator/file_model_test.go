package orchestrator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/simulator"
)

// The versions of a managed file that fail on a node.
const (
	versionFailingHook  = "failing-hook"
	versionFailingProbe = "failing-probe"
)

// withFiles gives a group one managed file, which has version and the addresses of the cluster.
func withFiles(version string) func(*Group) {
	return func(group *Group) {
		group.Files = func(_ Self, cluster *Cluster) (cloudinit.FileSet, error) {
			content := "#= file " + formatFileValue(version, cluster) + "\n"
			return cloudinit.FileSet{Files: []cloudinit.File{{Path: "/etc/peers", Content: content}}}, nil
		}
	}
}

func formatFileValue(version string, cluster *Cluster) string {
	fields := []string{version}
	for _, node := range lists.Filter(cluster.Nodes, func(node Node) bool { return node.IP.IsValid() }) {
		fields = append(fields, node.IP.String())
	}
	for _, droplet := range slices.Concat(lists.SortedValues(cluster.Droplets)...) {
		fields = append(fields, droplet.PrivateIP.String())
	}
	return strings.Join(fields, ",") + ","
}

func parseFileValue(files cloudinit.FileSet) string {
	if len(files.Files) == 0 {
		return ""
	}
	return parseUserData(&simulator.Droplet{UserData: files.Files[0].Content})["file"]
}

// A fileModel has the value of the file of [withFiles] on each droplet, as the transaction on a node would leave it.
type fileModel struct {
	mu                 sync.Mutex
	written, committed map[int]string // by droplet ID; without an entry, the droplet has the file of its user_data
	appliedNodes       []string       // in order
	// intercept, if set, is called before each operation and after it. An error is that of a lost connection.
	intercept func(attempt Attempt, isDone bool) error
}

func (m *fileModel) getValue(droplet *simulator.Droplet) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if value, exists := m.written[droplet.ID]; exists {
		return value
	}
	return parseUserData(droplet)["file"]
}

func (m *fileModel) setIntercept(intercept func(attempt Attempt, isDone bool) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.intercept = intercept
}

func (f *fixture) runFileOperation(ctx context.Context, attempt Attempt) error {
	time.Sleep(50 * time.Millisecond)
	droplet := f.Account().Droplet(attempt.Droplet.ID)
	if ctx.Err() != nil || droplet == nil || droplet.Status != "active" {
		return errors.New("connection timed out")
	}
	f.files.mu.Lock()
	intercept := f.files.intercept
	f.files.mu.Unlock()
	if intercept == nil {
		return f.files.perform(droplet, attempt)
	}
	if err := intercept(attempt, false); err != nil {
		return err
	}
	return errors.Join(f.files.perform(droplet, attempt), intercept(attempt, true))
}

func (m *fileModel) perform(droplet *simulator.Droplet, attempt Attempt) error {
	value := m.getValue(droplet)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.written == nil {
		m.written = map[int]string{}
		m.committed = map[int]string{}
	}
	if _, exists := m.committed[droplet.ID]; !exists {
		m.committed[droplet.ID] = value
	}
	switch attempt.FileOperation {
	case cloudinit.FilesApply:
		m.written[droplet.ID] = parseFileValue(attempt.Files)
		m.appliedNodes = append(m.appliedNodes, droplet.Name)
		if strings.HasPrefix(m.written[droplet.ID], versionFailingHook) {
			return errors.New("on_change exited with status 1")
		}
	case cloudinit.FilesCommit:
		m.committed[droplet.ID] = value
	case cloudinit.FilesRestore:
		m.written[droplet.ID] = m.committed[droplet.ID]
	default:
	}
	return nil
}

// listFileVersions returns the version of the file on each droplet, in order of name.
func (f *fixture) listFileVersions() []string {
	droplets := f.Account().Droplets
	slices.SortStableFunc(droplets, func(a, b *simulator.Droplet) int { return strings.Compare(a.Name, b.Name) })
	return lists.Map(droplets, func(droplet *simulator.Droplet) string {
		return strings.Split(f.files.getValue(droplet), ",")[0]
	})
}

// withFileProbe gives group a ready probe that fails on a droplet whose file has versionFailingProbe.
func (f *fixture) withFileProbe(group *Group) {
	withReadyProbe(func(self Self) error {
		droplet := f.Account().Droplet(self.Droplet.ID)
		if droplet == nil || strings.HasPrefix(f.files.getValue(droplet), versionFailingProbe) {
			return errors.New("crashed")
		}
		return nil
	})(group)
}

// assertFilesMatchReport asserts invariant 14 for each node whose files report does not show as outdated.
func (f *fixture) assertFilesMatchReport(spec Spec, report Report) {
	f.t.Helper()
	account := f.Account()
	for _, node := range report.Nodes {
		droplet := account.Droplet(node.Droplet.ID)
		if node.Departed || node.FilesOutdated || droplet == nil {
			continue
		}
		group := spec.Groups[slices.IndexFunc(spec.Groups, func(group Group) bool { return group.Name == node.Group })]
		view := &Cluster{Nodes: report.Cluster.Nodes, Droplets: map[string][]Droplet{}}
		for _, name := range group.UsesDroplets {
			view.Droplets[name] = report.Cluster.Droplets[name]
		}
		var expected cloudinit.FileSet
		if group.Files != nil {
			expected, _ = group.Files(Self{}, view)
		}
		f.assertEqual(fmt.Sprintf("invariant 14: the file on droplet %d of %s", droplet.ID, node.Name),
			f.files.getValue(droplet), parseFileValue(expected))
	}
}

// assertFilesCurrent asserts that every node has the files of spec, and that the account records that.
func (f *fixture) assertFilesCurrent(spec Spec) {
	f.t.Helper()
	report := f.mustRun(spec, Status{}).Report
	for _, node := range report.Nodes {
		f.assertEqual("the files of "+node.Name+" are outdated", node.FilesOutdated, false)
	}
	f.assertFilesMatchReport(spec, report)
}
