// Package state derives a cluster's state from the account's listings. It is pure.
//
// [Discover] finds the resources that a cluster owns, and returns a [Current].
// [Resolve] matches a spec's nodes to those resources, and returns a [Resolved]. Both results are immutable.
package state
