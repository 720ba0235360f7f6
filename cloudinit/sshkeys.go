package cloudinit

import (
	"regexp"
	"slices"
)

var (
	hostKeysPattern       = regexp.MustCompile(`(?m)(^|[{,]\s*)["']?ssh_keys["']?\s*:`)
	publicKeyPattern      = regexp.MustCompile(`(ssh|ecdsa|sk)-[\w@.-]+\s+AAAA`)
	authorizedKeysPattern = regexp.MustCompile(`(?i)authorized[_-]?keys`)
	// keySourcePattern matches the settings that authorize a key which the user_data does not contain.
	keySourcePattern = regexp.MustCompile(
		`/authorized_keys|ssh[_-]import[_-]id|TrustedUserCAKeys|AuthorizedKeysCommand`)
)

// SetsHostKeys reports whether a cloud-config in u sets ssh_keys, which overrides the HostKey of [Host].
func (u UserData) SetsHostKeys() bool {
	parts, _ := u.decodeParts() // Check reports decoding errors
	return slices.ContainsFunc(parts, func(part decodedPart) bool {
		canBeConfig := part.effectiveType == typeCloudConfig || part.effectiveType == typeJinja
		return canBeConfig && hostKeysPattern.MatchString(part.Content)
	})
}

// AuthorizesSSHKey reports whether u authorizes any SSH key for login.
func (u UserData) AuthorizesSSHKey() bool {
	parts, _ := u.decodeParts() // Check reports decoding errors
	return slices.ContainsFunc(parts, func(part decodedPart) bool {
		hasInlineKey := authorizedKeysPattern.MatchString(part.Content) && publicKeyPattern.MatchString(part.Content)
		return hasInlineKey || keySourcePattern.MatchString(part.Content)
	})
}
