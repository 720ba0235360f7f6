// Package parallel runs functions concurrently. A failure of one function does not cancel the others.
package parallel

import (
	"sync"

	"github.com/flotilla/flotilla/diag"
)

// Each calls processItem concurrently for all items, and joins the errors. It drops duplicate
// errors, since an interrupt or an invalid token fails every item with the same message.
func Each[T any](items []T, processItem func(T) error) error {
	errs := make([]error, len(items))
	var waitGroup sync.WaitGroup
	for i, item := range items {
		waitGroup.Go(func() { errs[i] = processItem(item) })
	}
	waitGroup.Wait()
	return diag.JoinDistinct(errs...)
}

// Do calls all functions concurrently, and joins the errors as [Each] does.
func Do(functions ...func() error) error {
	return Each(functions, func(f func() error) error { return f() })
}
