package planner

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/digitalocean/godo"

	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
	"github.com/flotilla/flotilla/orchestrator/internal/plan"
	"github.com/flotilla/flotilla/orchestrator/internal/state"
	"github.com/flotilla/flotilla/orchestrator/internal/store"
)

// SSH keys belong to the user, and are never deleted, even if flotilla has uploaded them. The API does
// not return the keys that a droplet was created with, so the droplet has a tag for each.

func computeFingerprint(key godo.Key) string { return store.ComputeSSHFingerprint(key.PublicKey) }

func listKeyNames(keys []godo.Key) []string {
	return lists.Map(keys, func(key godo.Key) string { return key.Name })
}

func needsUpload(key godo.Key) bool { return key.ID == 0 }

func (d *draft) resolveSSHKeys(g *api.Group, template *dropletTemplate) (err error) {
	if d.cluster.Listings.Catalog.SSHKeys == nil {
		return nil // the goal creates no droplet that has keys
	}
	accountKeys := lists.SortedValues(d.cluster.Listings.Catalog.SSHKeys)
	var keys []godo.Key
	requestingGroup := ""
	if g.SSHKeys == nil {
		keys, err = d.selectDefaultKeys(g, accountKeys)
	} else {
		keys, err = findKeys(g.SSHKeys, accountKeys)
		requestingGroup = g.Name
	}
	slices.SortFunc(keys, func(a, b godo.Key) int {
		return cmp.Or(a.ID-b.ID, strings.Compare(a.PublicKey, b.PublicKey))
	})
	template.sshKeys = slices.Compact(keys)
	request := &template.request
	request.HasNewSSHKey = slices.ContainsFunc(template.sshKeys, needsUpload)
	for _, key := range template.sshKeys {
		request.SSHFingerprints = append(request.SSHFingerprints, key.Fingerprint)
		request.Tags = append(request.Tags, d.cluster.Name.SSHKeyTag(computeFingerprint(key), requestingGroup))
	}
	return err
}

// selectDefaultKeys returns the user's keys, and the keys of the cluster's earlier droplets, so that a
// colleague's run locks nobody out. It omits a key that only another group has named.
// A saved plan keeps the keys that it was saved with.
func (d *draft) selectDefaultKeys(g *api.Group, accountKeys []godo.Key) ([]godo.Key, error) {
	if d.Approval != nil && d.Approval.SSHKeys[g.Name] != nil {
		isApproved := func(key godo.Key) bool { return slices.Contains(d.Approval.SSHKeys[g.Name], key.Fingerprint) }
		return lists.Filter(accountKeys, isApproved), nil
	}
	userFingerprints := lists.Map(d.UserKeys, func(key state.UserKey) string { return key.Fingerprint })
	isUserKey := func(key godo.Key) bool { return slices.Contains(userFingerprints, computeFingerprint(key)) }
	if !slices.ContainsFunc(accountKeys, isUserKey) {
		return nil, diag.Errorf(diag.NoSSHKey, "none of the account's SSH keys [%s] matches a public key in ~/.ssh, "+
			"so you could not log in", strings.Join(listKeyNames(accountKeys), ", ")).
			WithHint(`name one with ssh_keys = ["NAME"], ` +
				"or add yours at https://cloud.digitalocean.com/account/security")
	}
	name := d.cluster.Name
	keyTags := d.cluster.ListTags(store.KindSSHKey)
	return lists.Filter(accountKeys, func(key godo.Key) bool {
		fingerprint := computeFingerprint(key)
		return isUserKey(key) || lists.ContainsFold(keyTags, name.SSHKeyTag(fingerprint, "")) ||
			lists.ContainsFold(keyTags, name.SSHKeyTag(fingerprint, g.Name))
	}), nil
}

// findKeys resolves the entries of ssh_keys. A public key that the account lacks is returned with no ID.
func findKeys(references []string, accountKeys []godo.Key) ([]godo.Key, error) {
	byFingerprint := map[string]godo.Key{}
	for _, key := range slices.Backward(accountKeys) {
		byFingerprint[computeFingerprint(key)] = key
	}
	var keys []godo.Key
	var errs []error
	for _, reference := range references {
		publicKeys := state.ParsePublicKeys(reference)
		for _, key := range publicKeys {
			keys = append(keys, cmp.Or(byFingerprint[computeFingerprint(key)], key))
		}
		if len(publicKeys) == 0 {
			matches, err := findAccountKeys(reference, accountKeys)
			keys = append(keys, matches...)
			errs = append(errs, err)
		}
	}
	return keys, errors.Join(errs...)
}

// findAccountKeys returns the keys with that name, ID or fingerprint, and an error unless there is exactly one.
func findAccountKeys(reference string, accountKeys []godo.Key) ([]godo.Key, error) {
	matches := lists.Filter(accountKeys, func(key godo.Key) bool {
		return key.Name == reference || strconv.Itoa(key.ID) == reference ||
			strings.EqualFold(key.Fingerprint, strings.TrimPrefix(reference, "MD5:"))
	})
	if len(matches) == 0 {
		matches = lists.Filter(accountKeys, func(key godo.Key) bool { return strings.EqualFold(key.Name, reference) })
	}
	switch len(matches) {
	case 0:
		return nil, diag.Errorf(diag.ResourceNotFound, "the account has no SSH key %.80q", reference).
			WithClosestMatch(reference, listKeyNames(accountKeys))
	case 1:
		return matches, nil
	}
	fingerprints := lists.Map(matches, func(key godo.Key) string { return key.Fingerprint })
	return matches, diag.Errorf(diag.AmbiguousSSHKey, "the account has %d SSH keys named %q", len(matches), reference).
		WithHint("use one of their fingerprints: %s", lists.JoinTruncated(fingerprints))
}

// listKeyUploads returns one upload for each key that templates have and the account lacks.
func listKeyUploads(templates map[placement]dropletTemplate) []pendingStep {
	missing := map[string]godo.Key{}
	for _, template := range templates {
		for _, key := range lists.Filter(template.sshKeys, needsUpload) {
			missing[key.Fingerprint] = key
		}
	}
	var uploads []pendingStep
	for _, key := range lists.SortedValues(missing) {
		uploads = append(uploads, pendingStep{
			plan.UploadSSHKey{Name: key.Name, Fingerprint: key.Fingerprint, PublicKey: key.PublicKey},
			newChange(api.OpUpload, api.ReasonMissing, "", 0, "SSH key %s, which will stay in the account", key.Name),
		})
	}
	return uploads
}
