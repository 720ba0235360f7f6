package probe

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/flotilla/flotilla/orchestrator/internal/parallel"
)

const (
	noConnectionReuse = "ControlPath=none"
	// maxSocketPathLength leaves room, within the 104 bytes of a Unix socket's path, for the suffix that ssh adds.
	maxSocketPathLength = 85
	closeTimeout        = 5 * time.Second
)

// A connectionPool keeps one OpenSSH master connection for each droplet, while any caller of
// [Client.ReuseConnections] is active. If flotilla is killed, a master exits after a minute without use.
type connectionPool struct {
	mu        sync.Mutex
	userCount int
	// directory has the sockets, which are named by droplet ID. It is created on first use.
	directory string
	hasFailed map[int]bool // whether the latest command on each droplet failed
}

// ReuseConnections makes checks share their connections, until release is called.
func (c *Client) ReuseConnections() (release func()) {
	pool := &c.connections
	pool.mu.Lock()
	defer pool.mu.Unlock()
	pool.userCount++
	return pool.release
}

func (p *connectionPool) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.userCount--
	if p.userCount > 0 || p.directory == "" {
		return
	}
	sockets, _ := os.ReadDir(p.directory) // a master that is missed exits by itself
	_ = parallel.Each(sockets, func(socket os.DirEntry) error {
		stopMaster(context.Background(), filepath.Join(p.directory, socket.Name()))
		return nil
	})
	_ = os.RemoveAll(p.directory)
	p.directory = ""
}

// getSocketPath returns "" if the droplet's connection cannot be reused.
func (p *connectionPool) getSocketPath(dropletID int) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	path := filepath.Join(p.directory, strconv.Itoa(dropletID))
	if p.directory == "" || len(path) > maxSocketPathLength {
		return ""
	}
	return path
}

// listOptions returns the ssh options that use the droplet's connection, or open it.
func (p *connectionPool) listOptions(dropletID int) []string {
	p.mu.Lock()
	if p.userCount > 0 && p.directory == "" && runtime.GOOS != "windows" { // its OpenSSH cannot multiplex
		p.directory, _ = os.MkdirTemp("", "flotilla") // without it, each check logs in
	}
	p.mu.Unlock()
	if path := p.getSocketPath(dropletID); path != "" {
		return []string{"ControlPath=" + quoteOptionPath(path), "ControlMaster=auto", "ControlPersist=60"}
	}
	return []string{noConnectionReuse}
}

func (p *connectionPool) isOpen(dropletID int) bool {
	_, err := os.Stat(p.getSocketPath(dropletID))
	return err == nil
}

func (p *connectionPool) recordResult(dropletID int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hasFailed == nil {
		p.hasFailed = map[int]bool{}
	}
	p.hasFailed[dropletID] = err != nil
}

// closeIfOutdated closes a connection that is older than maxAge, if its latest command failed. A connection keeps the
// environment, groups and sshd settings of its login, and a boot or an update may have changed those since.
func (p *connectionPool) closeIfOutdated(ctx context.Context, dropletID int, maxAge time.Duration) {
	path := p.getSocketPath(dropletID)
	socket, err := os.Stat(path)
	p.mu.Lock()
	isOutdated := err == nil && p.hasFailed[dropletID] && time.Since(socket.ModTime()) > maxAge
	p.mu.Unlock()
	if isOutdated {
		stopMaster(ctx, path)
	}
}

// stopMaster makes a master remove its socket, and exit once its sessions have ended.
func stopMaster(ctx context.Context, socketPath string) {
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	option := "ControlPath=" + quoteOptionPath(socketPath)
	_ = exec.CommandContext(ctx, "ssh", "-F", os.DevNull, "-O", "stop", "-o", option, hostAlias).Run() // it may be gone
}
