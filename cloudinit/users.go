package cloudinit

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// systemAccounts are the users and groups that a distribution image may contain, and the values that mean no owner.
var systemAccounts = strings.Fields(`root daemon bin sys adm sync tty disk lp mail news uucp man proxy kmem dialout
	cdrom sudo audio video www-data backup operator list irc src shadow utmp plugdev staff games users nobody
	nogroup wheel syslog sshd _apt messagebus systemd-network systemd-resolve systemd-journal crontab netdev
	lxd chrony -1 none None`)

// canAccountPreexist reports whether the user or group name may exist before cloud-init creates users and groups.
func (c *configChecker) canAccountPreexist(name string) bool {
	if name == "" || slices.Contains(systemAccounts, name) || hasJinjaPlaceholder(name) {
		return true
	}
	if bootcmd := findField(c.root, "bootcmd"); bootcmd != nil {
		for _, scalar := range collectScalars(bootcmd) {
			if strings.Contains(scalar.Value, name) {
				return true
			}
		}
	}
	return slices.ContainsFunc(c.parts, func(part decodedPart) bool {
		isOtherBootcmd := part.label != c.part.label && strings.Contains(part.Content, "bootcmd")
		canRunEarlier := part.effectiveType == typeBoothook || isOtherBootcmd
		return canRunEarlier && strings.Contains(part.Content, name)
	})
}

func (c *configChecker) listUsers() []*yaml.Node {
	users := listItems(findField(c.root, "users"))
	if user := findField(c.root, "user"); user != nil {
		users = append(users, user)
	}
	return users
}

// collectCreatedAccounts returns the set of user and group names that the cloud-config creates.
func (c *configChecker) collectCreatedAccounts() map[string]bool {
	names := parseGroupNames(findField(c.root, "groups"))
	for _, user := range c.listUsers() {
		names = append(names, user.Value, findFieldText(user, "name"))
		names = append(names, parseGroupNames(findField(user, "groups"))...)
	}
	createdAccounts := map[string]bool{}
	for _, name := range names {
		createdAccounts[name] = true
	}
	return createdAccounts
}

// checkUsers reports a user with the name of a group that is created first.
// useradd rejects such a user unless the primary group is specified.
func (c *configChecker) checkUsers() {
	groups := parseGroupNames(findField(c.root, "groups"))
	for _, user := range c.listUsers() {
		name := findFieldText(user, "name")
		userGroups := parseGroupNames(findField(user, "groups"))
		isGroupName := slices.Contains(groups, name) || slices.Contains(userGroups, name)
		if isGroupName && !hasPrimaryGroupSetting(user) && !c.canAccountPreexist(name) {
			c.addDiagnostic(user.Line, newDiagnostic(checkFiles,
				"a group with the same name as a user is created first, so useradd would fail",
				"remove the name from groups, or set it as the user's primary_group",
			).asWarningIf(!c.host.hasDistributionImage()))
		}
	}
}

func hasPrimaryGroupSetting(user *yaml.Node) bool {
	for key, value := range iteratePairs(user) {
		name := strings.ReplaceAll(key.Value, "-", "_")
		disablesUserGroup := name == "no_user_group" && isTrue(value)
		if name == "<<" || name == "primary_group" || disablesUserGroup {
			return true
		}
	}
	return false
}
