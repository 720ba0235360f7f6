package cli

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

// All simulations share one account, in which a cluster's name is unique. Unrelated cluster files
// often have the same name, as two copies of an example do, so the later one gets its own account.

// A nameOwner is the cluster file that was first simulated with a cluster's name.
type nameOwner struct {
	Directory string `json:"directory"`
	ID        string `json:"id"`
}

// selectSimulatedAccount returns the path of the account for the cluster file, or of the shared account if there is
// none.
func (a *app) selectSimulatedAccount() (string, error) {
	sharedPath, err := prepareCachePath("simulated-account.json")
	name, current, hasFile := a.identifyClusterFile()
	if err != nil || !hasFile {
		return sharedPath, err
	}
	ownerPath, err := prepareCachePath("simulated-clusters", name+".json")
	if err != nil {
		return "", err
	}
	owner := current
	if data, err := os.ReadFile(ownerPath); err == nil {
		_ = json.Unmarshal(data, &owner) // a damaged record is replaced
	}
	if owner.Directory != current.Directory && owner.ID != current.ID {
		return prepareCachePath(fmt.Sprintf("simulated-account-%s-%.4x.json", name, sha256.Sum256([]byte(current.ID))))
	}
	if owner.Directory != current.Directory { // another checkout of the same cluster
		return sharedPath, nil
	}
	data, _ := json.Marshal(current) // every field is serializable
	return sharedPath, os.WriteFile(ownerPath, data, 0o600)
}

func (a *app) identifyClusterFile() (clusterName string, owner nameOwner, ok bool) {
	file, err := a.parseFile()
	if err != nil {
		return "", nameOwner{}, false
	}
	identity, err := file.Identity()
	if err != nil {
		return "", nameOwner{}, false
	}
	directory, err := filepath.Abs(a.clusterFilePath)
	if info, statErr := os.Stat(directory); statErr != nil || !info.IsDir() {
		directory = filepath.Dir(directory)
	}
	return identity.Name, nameOwner{Directory: directory, ID: identity.ID}, err == nil
}
