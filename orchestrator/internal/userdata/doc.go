// Package userdata evaluates a spec's functions for a resolved cluster: each node's user_data,
// its probes and its group's ingress rules. It also computes digests and drift. It is pure.
package userdata
