package simulator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// An object is a JSON object in a response body.
type object map[string]any

type apiResponse struct {
	status int
	body   object
}

var (
	noContentResponse  = apiResponse{status: http.StatusNoContent}
	badRequestResponse = newErrorResponse(http.StatusBadRequest, "bad_request", "error parsing request body")
	forbiddenResponse  = newErrorResponse(http.StatusForbidden, "forbidden",
		"You are not authorized to perform this operation")
	notFoundResponse = newErrorResponse(http.StatusNotFound, "not_found",
		"The resource you requested could not be found.")
	serverErrorResponse = newErrorResponse(http.StatusInternalServerError, "server_error",
		"Server was unable to give you a response.")
)

func newErrorResponse(status int, id, message string) apiResponse {
	return apiResponse{status, object{"id": id, "message": message}}
}

func new422Response(message string) apiResponse {
	return newErrorResponse(http.StatusUnprocessableEntity, "unprocessable_entity", message)
}

func (r apiResponse) writeTo(w http.ResponseWriter) {
	if r.body == nil {
		w.WriteHeader(r.status)
		return
	}
	w.Header().Set("Content-Type", "application/json; charset=utf-8")
	w.WriteHeader(r.status)
	_, _ = w.Write(mustMarshal(r.body)) // w is a recorder
}

func mustMarshal[T object | *Account](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // both types contain only serializable values
	}
	return data
}

func decodeBody[T any](r *http.Request) (body T, ok bool) {
	err := json.NewDecoder(r.Body).Decode(&body)
	return body, err == nil
}

// paginate returns the page of items that the page and per_page parameters of r select.
func paginate[T any](r *http.Request, itemsKey string, items []T, render func(T) object) apiResponse {
	query := r.URL.Query()
	pageNumber, _ := strconv.Atoi(query.Get("page"))
	pageSize, _ := strconv.Atoi(query.Get("per_page"))
	pageNumber = max(pageNumber, 1)
	pageSize = min(cmp.Or(max(pageSize, 0), 20), 200)
	lastPage := max(1, (len(items)+pageSize-1)/pageSize)

	pageItems := []object{}
	if pageNumber <= lastPage {
		for _, item := range items[(pageNumber-1)*pageSize : min(pageNumber*pageSize, len(items))] {
			pageItems = append(pageItems, render(item))
		}
	}
	formatPageURL := func(pageNumber int) string {
		query.Set("page", fmt.Sprint(pageNumber))
		return (&url.URL{Scheme: "http", Host: r.Host, Path: r.URL.Path, RawQuery: query.Encode()}).String()
	}
	pages := object{}
	if pageNumber > 1 {
		pages["first"] = formatPageURL(1)
		pages["prev"] = formatPageURL(pageNumber - 1)
	}
	if pageNumber < lastPage {
		pages["next"] = formatPageURL(pageNumber + 1)
		pages["last"] = formatPageURL(lastPage)
	}
	links := object{}
	if len(pages) > 0 {
		links["pages"] = pages
	}
	return apiResponse{http.StatusOK, object{itemsKey: pageItems, "links": links, "meta": object{"total": len(items)}}}
}

func formatTimestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// cloneNonNil returns a non-nil copy of items, so that an empty slice is encoded as [] and not null.
func cloneNonNil[T any](items []T) []T { return append([]T{}, items...) }
