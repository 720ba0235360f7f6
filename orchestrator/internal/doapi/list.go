package doapi

import (
	"context"
	"slices"

	"github.com/digitalocean/godo"
	"golang.org/x/sync/errgroup"

	"github.com/flotilla/flotilla/diag"
)

// PageSize is the maximum number of items in a page.
const PageSize = 200

// A Lister is one of godo's List methods.
type Lister[T any] func(context.Context, *godo.ListOptions) ([]T, *godo.Response, error)

// ListAll returns the items of all pages, keyed by getID.
//
// It requests pages by number, and never follows the links in a response. A deletion between
// two page requests shifts the offsets, so that another item is skipped. If the total
// changes between pages, ListAll therefore reads all pages again and merges the results.
func ListAll[T any, ID comparable](ctx context.Context, list Lister[T], getID func(T) ID) (map[ID]T, error) {
	itemsByID := map[ID]T{}
	for range 3 {
		items, isConsistent, err := readPages(ctx, list)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			itemsByID[getID(item)] = item
		}
		if isConsistent {
			break
		}
	}
	return itemsByID, nil
}

// readPages reads the first page, and then the remaining pages concurrently.
// isConsistent is true if every page reports the same total.
func readPages[T any](ctx context.Context, list Lister[T]) (items []T, isConsistent bool, err error) {
	firstPage, total, err := readPage(ctx, list, 1)
	if err != nil || len(firstPage) >= total {
		return firstPage, true, err
	}
	if len(firstPage) == 0 {
		return nil, false, nil
	}

	// The API may return fewer than PageSize items per page.
	pageCount := (total + len(firstPage) - 1) / len(firstPage)
	pages := make([][]T, pageCount)
	pages[0] = firstPage
	totals := make([]int, pageCount)
	totals[0] = total
	group, ctx := errgroup.WithContext(ctx)
	for i := 1; i < pageCount; i++ {
		group.Go(func() (err error) {
			pages[i], totals[i], err = readPage(ctx, list, i+1)
			return err
		})
	}
	err = group.Wait()
	return slices.Concat(pages...), slices.Min(totals) == slices.Max(totals), err
}

func readPage[T any](ctx context.Context, list Lister[T], pageNumber int) (items []T, total int, err error) {
	items, response, err := list(ctx, &godo.ListOptions{Page: pageNumber, PerPage: PageSize})
	if err != nil {
		return nil, 0, err
	}
	if response.Meta == nil {
		// Treating this response as an empty list would create every resource again.
		return nil, 0, diag.Errorf(diag.APIError, "the list response has no meta.total, so it may be incomplete")
	}
	return items, response.Meta.Total, nil
}
