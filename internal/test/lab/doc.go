// Package lab contains integration tests, behind the build tag "lab". They run flotilla against the simulator, and
// boot each droplet as a host with real systemd, cloud-init and etcd, in namespaces that have no external network
// access. See docs/testing.md.
package lab
