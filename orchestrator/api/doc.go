// Package api has the data types of package orchestrator, which exports each of them under the same name.
//
// A [Spec] is the desired cluster. [Self] and [Cluster] are what a node's user_data is rendered from.
// A run emits each [Event], and returns a [Report]. A plan lists each [Change].
package api
