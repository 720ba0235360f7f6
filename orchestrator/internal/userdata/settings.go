package userdata

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/orchestrator/api"
)

// The settings that all others in [ListSettings] belong to.
const (
	SettingClusterName = "the cluster's name"
	SettingGroups      = "the groups"
)

// ListSettings returns every value of spec but its key and its functions, by a description.
func ListSettings(spec api.Spec) map[string]string {
	settings := map[string]string{
		SettingClusterName:         spec.Name,
		SettingGroups:              fmt.Sprint(lists.Map(spec.Groups, func(g api.Group) string { return g.Name })),
		"the cluster's id":         fmt.Sprintf("%q", spec.ID),
		"the cluster's protection": fmt.Sprint(spec.Protect),
	}
	for _, g := range spec.Groups {
		// Reflection includes a field that is added to the group later.
		group := reflect.ValueOf(g)
		for _, field := range reflect.VisibleFields(group.Type()) {
			if !field.Anonymous && field.Type.Kind() != reflect.Func {
				settings[field.Name+" of group "+g.Name] = fmt.Sprintf("%+v", group.FieldByIndex(field.Index))
			}
		}
		settings["SSHKeys of group "+g.Name] = cmp.Or(formatSSHKeys(g.SSHKeys), defaultValue)
	}
	return settings
}
