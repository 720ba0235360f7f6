package doapi

import (
	"net/http"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/flotilla/flotilla/internal/simulator"
)

func removeFirstDroplet(account *simulator.Account) { account.RemoveDroplet(account.Droplets[0].ID) }

func TestListAllRereadsWhenTotalChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var api *simulator.Simulator
		removeDropletOnce := sync.OnceFunc(func() { api.Edit(removeFirstDroplet) })
		api = simulator.New(simulator.Config{Intercept: func(r *http.Request) simulator.Fault {
			if r.FormValue("page") == "2" {
				removeDropletOnce()
			}
			return ""
		}})
		api.Edit(func(account *simulator.Account) {
			for range 250 {
				account.AddDroplet("x")
			}
		})
		dropletsByID, err := ListAll(t.Context(), newTestClient(t, Config{Transport: api}).Droplets.List, getDropletID)
		for _, droplet := range api.Account().Droplets {
			if dropletsByID[droplet.ID].ID == 0 {
				t.Fatalf("droplet %d is missing from the result of ListAll (error: %v)", droplet.ID, err)
			}
		}
	})
}
