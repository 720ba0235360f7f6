package userdata

import (
	"crypto/sha256"
	"runtime"
	"sync"

	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// A Cache keeps results from the first plan to the end of its run, which evaluates most nodes three or four
// times. Rendering a large cluster takes seconds. It is safe for concurrent use, with one spec.
type Cache struct {
	mu          sync.Mutex
	renderings  map[renderingKey]Rendering
	derivedKeys map[derivationKey]func() []byte
	// kdfSemaphore bounds the memory that key derivations use.
	kdfSemaphore chan struct{}
}

type renderingKey struct {
	self    api.Self
	viewSum [sha256.Size]byte
}

type derivationKey struct {
	secretsSum [sha256.Size]byte
	clusterID  string
}

// NewCache returns an empty cache.
func NewCache() *Cache {
	return &Cache{
		renderings: map[renderingKey]Rendering{}, derivedKeys: map[derivationKey]func() []byte{},
		kdfSemaphore: make(chan struct{}, runtime.GOMAXPROCS(0)),
	}
}

func (c *Cache) getRendering(key renderingKey) (Rendering, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	rendering, exists := c.renderings[key]
	return rendering, exists
}

func (c *Cache) putRendering(key renderingKey, rendering Rendering) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.renderings[key] = rendering
}

// deriveKey runs Argon2 once for each key. The nodes of a cluster mostly have the same secrets.
func (c *Cache) deriveKey(cluster store.ClusterName, key derivationKey) []byte {
	c.mu.Lock()
	if c.derivedKeys[key] == nil {
		c.derivedKeys[key] = sync.OnceValue(func() []byte { return c.runKDF(cluster, key) })
	}
	getKey := c.derivedKeys[key]
	c.mu.Unlock()
	return getKey()
}

func (c *Cache) runKDF(cluster store.ClusterName, key derivationKey) []byte {
	c.kdfSemaphore <- struct{}{}
	defer func() { <-c.kdfSemaphore }()
	return store.DeriveArgon2Key(key.secretsSum, cluster, key.clusterID)
}
