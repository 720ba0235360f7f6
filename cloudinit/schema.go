package cloudinit

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/flotilla/flotilla/internal/suggest"
)

// A schema lists the forms that a setting may have. Null is always valid.
// It describes what cloud-init's modules accept, which is sometimes more than cloud-init's JSON Schema allows.
type schema struct {
	allowsScalar  bool
	items         *schema     // the schema of each item; nil if a list is invalid
	properties    propertyMap // nil if a mapping is invalid
	allowsHyphens bool        // keys may use - instead of _
}

// A propertyMap has the schema of each key of a mapping. The key "*" matches any name.
type propertyMap map[string]*schema

var (
	anySchema          = &schema{}
	scalarSchema       = &schema{allowsScalar: true}
	scalarListSchema   = newListSchema(scalarSchema)
	scalarOrListSchema = &schema{allowsScalar: true, items: scalarSchema}

	mirrorSchema = newListSchema(newObjectSchema("uri search_dns keyid key keyserver",
		propertyMap{"arches": scalarOrListSchema, "search": scalarListSchema}))
	certificatesSchema = newObjectSchema("remove_defaults remove-defaults", propertyMap{"trusted": scalarOrListSchema})

	userSchema = &schema{allowsScalar: true, items: scalarSchema, allowsHyphens: true, properties: newObjectSchema(
		`name expiredate gecos homedir inactive lock_passwd no_create_home no_log_init no_user_group passwd uid
		hashed_passwd plain_text_passwd create_groups primary_group selinux_user shell snapuser ssh_redirect_user
		system default`,
		propertyMap{
			"doas": scalarListSchema, "groups": anySchema, "ssh_authorized_keys": anySchema,
			"ssh_import_id": scalarOrListSchema, "sudo": scalarOrListSchema,
		},
	).properties}

	configSchema = newConfigSchema(propertyMap{
		"apt": newObjectSchema(`preserve_sources_list generate_mirrorlists add_apt_repo_match sources_list conf proxy
			http_proxy https_proxy ftp_proxy`, propertyMap{
			"disable_suites": scalarListSchema, "primary": mirrorSchema, "security": mirrorSchema,
			"debconf_selections": newMapSchema(scalarSchema),
			"sources":            newMapSchema(newObjectSchema("source keyid key keyserver filename append", nil)),
		}),
		"bootcmd": newListSchema(anySchema), "runcmd": newListSchema(anySchema), "packages": newListSchema(anySchema),
		"ca_certs": certificatesSchema, "ca-certs": certificatesSchema,
		"chpasswd": newObjectSchema("expire", propertyMap{
			"list": scalarOrListSchema, "users": newListSchema(newObjectSchema("name password type", nil)),
		}),
		"disk_setup": newMapSchema(newObjectSchema("table_type overwrite",
			propertyMap{"layout": {allowsScalar: true, items: scalarOrListSchema}})),
		"fs_setup": newListSchema(newObjectSchema("label filesystem device partition overwrite replace_fs",
			propertyMap{"extra_opts": scalarOrListSchema, "cmd": scalarOrListSchema})),
		"mounts": newListSchema(scalarListSchema),
		"ntp": newObjectSchema("ntp_client enabled", propertyMap{
			"pools": scalarListSchema, "servers": scalarListSchema,
			"peers": scalarListSchema, "allow": scalarListSchema,
			"config": newObjectSchema("confpath check_exe service_name template",
				propertyMap{"packages": scalarListSchema}),
		}),
		"power_state": newObjectSchema("delay mode message timeout",
			propertyMap{"condition": scalarOrListSchema}),
		"ssh":                 newObjectSchema("emit_keys_to_console", nil),
		"ssh_authorized_keys": scalarListSchema,
		"ssh_keys":            newMapSchema(scalarSchema),
		"swap":                newObjectSchema("filename size maxsize", nil),
		"user":                userSchema,
		"users":               {allowsScalar: true, items: userSchema, properties: propertyMap{"*": anySchema}},
		"write_files": newListSchema(newObjectSchema("path owner permissions encoding append defer", propertyMap{
			"content": anySchema, "source": newObjectSchema("uri", propertyMap{"headers": newMapSchema(scalarSchema)}),
		})),
	})
)

// unvalidatedKeys are the remaining top-level keys of current and earlier cloud-init releases.
const unvalidatedKeys = `
	allow_public_ssh_keys ansible apk_repos apt_mirror apt_pipelining apt_preserve_sources_list apt_proxy
	apt_ftp_proxy apt_http_proxy apt_https_proxy apt_reboot_if_required apt_sources apt_update apt_upgrade
	authkey_hash autoinstall byobu_by_default chef cloud_config_modules cloud_final_modules cloud_init_modules
	create_hostname_file datasource datasource_list debug device_aliases disable_ec2_metadata disable_root
	disable_root_opts drivers fan final_message fqdn groups growpart grub-dpkg grub_dpkg hostname keyboard landscape
	launch-index locale locale_configfile lxd manage_etc_hosts manage_resolv_conf mcollective merge_how merge_type
	migrate mount_default_fields network no_ssh_fingerprints output package_reboot_if_required package_update
	package_upgrade password phone_home prefer_fqdn_over_hostname preserve_hostname puppet random_seed reporting
	resize_rootfs resolv_conf rh_subscription rpi rsyslog salt_minion snap snappy spacewalk ssh_deletekeys
	ssh_fp_console_blacklist ssh_genkeytypes ssh_import_id ssh_key_console_blacklist ssh_publish_hostkeys ssh_pwauth
	ssh_quiet_keygen system_info timezone ubuntu_advantage ubuntu_pro updates vendor_data version wireguard
	yum_repo_dir yum_repos zypper`

// keySynonyms maps key names of other tools to their cloud-init equivalents.
var keySynonyms = map[string]string{
	"mode": "permissions", "authorized_keys": "ssh_authorized_keys", "commands": "runcmd", "files": "write_files",
}

func newListSchema(items *schema) *schema { return &schema{items: items} }

// newMapSchema returns the schema of a mapping with arbitrary keys.
func newMapSchema(values *schema) *schema { return &schema{properties: propertyMap{"*": values}} }

// newObjectSchema returns the schema of a mapping with otherProperties and the whitespace-separated scalarKeys.
func newObjectSchema(scalarKeys string, otherProperties propertyMap) *schema {
	properties := propertyMap{}
	maps.Copy(properties, otherProperties)
	for key := range strings.FieldsSeq(scalarKeys) {
		properties[key] = scalarSchema
	}
	return &schema{properties: properties}
}

// newConfigSchema returns the schema of a mapping with properties and unvalidatedKeys.
func newConfigSchema(properties propertyMap) *schema {
	for key := range strings.FieldsSeq(unvalidatedKeys) {
		properties[key] = anySchema
	}
	return &schema{properties: properties}
}

// A schemaVisit identifies the validation of a node against a schema.
type schemaVisit struct {
	node   *yaml.Node
	schema *schema
}

// checkSchema validates node against expected. name describes node in messages, and is built only from
// the schema's keys, because the user's keys may be secret.
func (c *configChecker) checkSchema(name string, node *yaml.Node, expected *schema) {
	visit := schemaVisit{node, expected}
	if expected == anySchema || isNull(node) || hasJinjaPlaceholder(node.Value) || c.visited[visit] {
		return
	}
	if node.Anchor != "" {
		c.visited[visit] = true
	}
	rejectType := func(expectedType, hint string) {
		c.addDiagnostic(node.Line, newDiagnostic(checkShape, name+" is not "+expectedType, hint))
	}
	switch {
	case node.Kind == yaml.ScalarNode && expected.allowsScalar:
	case node.Kind == yaml.SequenceNode && expected.items != nil:
		for _, item := range listItems(node) {
			c.checkSchema("an entry of "+name, item, expected.items)
		}
	case node.Kind == yaml.MappingNode && expected.properties != nil:
		c.checkProperties(name, node, expected)
	case node.Value == "" && len(node.Content) == 0: // an empty value has no effect
	case expected.properties["*"] != nil:
		rejectType("a mapping", "use a name as the key of each entry")
	case expected.properties != nil:
		rejectType("a mapping",
			"use a nested mapping with any of the keys "+strings.Join(expected.listKeys(), ", "))
	case expected.allowsScalar:
		rejectType("a string", `check the indentation, and quote a value that contains ": " or starts with [ or {`)
	default:
		rejectType("a list", `start each entry with "- "`)
	}
}

func (s *schema) listKeys() []string { return slices.Sorted(maps.Keys(s.properties)) }

func (c *configChecker) checkProperties(name string, mapping *yaml.Node, expected *schema) {
	for key, value := range iteratePairs(mapping) {
		property := key.Value
		if expected.allowsHyphens {
			property = strings.ReplaceAll(property, "-", "_")
		}
		switch {
		case property == "<<":
		case expected.properties[property] != nil:
			c.checkSchema(strings.TrimSuffix(property+" in "+name, " in "), value, expected.properties[property])
		case expected.properties["*"] != nil:
			c.checkSchema("an entry of "+name, value, expected.properties["*"])
		case value.Anchor != "": // the key may exist only to define the anchor
		case key.Kind == yaml.ScalarNode && !hasJinjaPlaceholder(property):
			c.addDiagnostic(key.Line, newUnknownKeyDiagnostic(name, property, expected).withDetail(key.Value))
		}
	}
}

func newUnknownKeyDiagnostic(parentName, key string, parentSchema *schema) Problem {
	const prefix = "cloud-init would ignore "
	knownKeys := parentSchema.listKeys()
	closestKey, isTypo := suggest.FindTypo(key, knownKeys)
	synonym := keySynonyms[key]
	switch {
	case isTypo:
		return newDiagnostic(checkKeys, fmt.Sprintf(prefix+"a key that is nearly %q", closestKey), "write "+closestKey)
	case parentSchema.properties[synonym] != nil:
		return newDiagnostic(checkKeys, fmt.Sprintf(prefix+"a key whose cloud-config equivalent is %q", synonym),
			"write "+synonym)
	case parentName == "":
		return newDiagnostic(checkKeys, prefix+"an unknown key",
			"check the key's indentation, and cloud-init's module reference").asWarning()
	case configSchema.properties[key] != nil:
		return newDiagnostic(checkKeys, prefix+"a top-level key inside "+parentName, "remove the key's indentation").
			asWarningIf(!slices.Contains([]string{"runcmd", "bootcmd", "write_files", "packages"}, key))
	}
	return newDiagnostic(checkKeys, prefix+"an unknown key in "+parentName,
		"the valid keys are "+strings.Join(knownKeys, ", ")).asWarning()
}
