// Package store owns what flotilla stores in an account: the names of its resources, the syntax of its
// tags and descriptions, which source takes precedence, and the order of writes. It is pure.
//
// docs/account.md describes the format. Every later release must read it, so it changes only by gaining a version.
package store
