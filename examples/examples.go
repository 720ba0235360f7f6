// Package examples holds the cluster files that `flotilla init` writes.
package examples

import "embed"

// Files has a directory for each example.
//
//go:embed basic etcd postgres galera nats app-with-db failover-pair
var Files embed.FS

// Names returns the examples' names.
func Names() (names []string) {
	directories, _ := Files.ReadDir(".") // the root of an embed.FS always exists
	for _, directory := range directories {
		names = append(names, directory.Name())
	}
	return names
}
