package store

import (
	"crypto/sha256"
	"slices"
	"strings"

	"golang.org/x/crypto/argon2"
)

// A Setting is the name of a droplet setting that the API does not return as it was requested.
// A record has a digest of its name and its value.
type Setting string

// The recorded settings.
const (
	SettingUserData   Setting = "user_data"
	SettingImage      Setting = "image"
	SettingVPC        Setting = "vpc"
	SettingSSHKeys    Setting = "ssh_keys"
	SettingIPv6       Setting = "ipv6"
	SettingMonitoring Setting = "monitoring"
	SettingBackups    Setting = "backups"
	SettingBoot       Setting = "boot"
	SettingIP         Setting = "ip"
	SettingTLS        Setting = "tls"
	SettingVolumes    Setting = "volumes"
	// SettingVolumeNames has the names of the imported and restored volumes, by which the droplet finds them.
	SettingVolumeNames Setting = "volume_names"
)

// recordedSettings is the order of a record's digests. Append a new setting, and give it a legacy default.
var recordedSettings = []Setting{
	SettingUserData, SettingImage, SettingVPC, SettingSSHKeys, SettingIPv6, SettingMonitoring, SettingBackups,
	SettingBoot, SettingIP, SettingTLS, SettingVolumes, SettingVolumeNames,
}

// legacyDefaults has the value of each setting for a record that is too old to have its digest.
var legacyDefaults = map[Setting]string{SettingTLS: "false", SettingVolumes: noVolumes, SettingVolumeNames: noVolumes}

const (
	digestLength = 6
	// wildcardDigest is the digest of the empty value. It matches every other digest.
	wildcardDigest = "0"
	noVolumes      = "[]"
)

// SettingValues has the value of each recorded setting. The empty value matches any other.
type SettingValues map[Setting]string

// computeSettingDigest is salted and short, so that it reveals little about a secret in user_data.
func computeSettingDigest(salt string, setting Setting, value string) string {
	if value == "" {
		return wildcardDigest
	}
	return ComputeDigest(digestLength, salt, string(setting), value)
}

// EncodeDigests returns [Record.Digests] for values.
func EncodeDigests(scheme Scheme, salt string, values SettingValues) string {
	var digests []string
	for _, setting := range recordedSettings {
		if setting != SettingVolumeNames || values[setting] != noVolumes { // the last is omitted if it is the default
			digests = append(digests, computeSettingDigest(salt, setting, values[setting]))
		}
	}
	return string(scheme) + strings.Join(digests, "-")
}

// DiffSettings returns the settings whose value in values is not the value that the droplet was created with.
func (r Record) DiffSettings(values SettingValues) []Setting {
	digests := strings.Split(strings.TrimPrefix(r.Digests, string(r.Scheme())), "-")
	var changed []Setting
	for i, setting := range recordedSettings {
		var isChanged bool
		if i < len(digests) {
			digest := computeSettingDigest(r.Salt, setting, values[setting])
			isChanged = digest != digests[i] && digest != wildcardDigest && digests[i] != wildcardDigest
		} else if legacyDefault, exists := legacyDefaults[setting]; exists {
			isChanged = values[setting] != legacyDefault
		}
		if isChanged {
			changed = append(changed, setting)
		}
	}
	return changed
}

// HasSetting reports whether the droplet was created with that value of setting, which must not be user_data.
func (r Record) HasSetting(setting Setting, value string) bool {
	return strings.Contains(r.Digests, "-"+computeSettingDigest(r.Salt, setting, value))
}

// HasVolumes reports whether the droplet was created to mount any volume.
func (r Record) HasVolumes() bool {
	hasDigest := strings.Count(r.Digests, "-") >= slices.Index(recordedSettings, SettingVolumes)
	return hasDigest && !r.HasSetting(SettingVolumes, noVolumes)
}

// A Scheme identifies the inputs of a user_data digest, besides the text. It is the digest's first character.
type Scheme string

// The schemes.
const (
	SchemePlain   Scheme = ""  // no other input, since the text has no secret
	SchemeArgon2  Scheme = "s" // a key derived from the text's secrets
	SchemeKeyed   Scheme = "k" // the cluster's key
	SchemeHostKey Scheme = "h" // the cluster's key, from which the droplet's host key was derived too
)

// Scheme returns the scheme of the record's user_data digest.
func (r Record) Scheme() Scheme {
	if strings.Index(r.Digests, "-") == digestLength+1 {
		return Scheme(r.Digests[:1])
	}
	return SchemePlain
}

// DeriveArgon2Key makes each guess at the secrets behind secretsSum cost about 0.1 s and 64 MiB.
func DeriveArgon2Key(secretsSum [sha256.Size]byte, cluster ClusterName, clusterID string) []byte {
	return argon2.IDKey(secretsSum[:], []byte("flotilla v2 "+string(cluster)+" "+clusterID), 3, 64<<10, 1, sha256.Size)
}
