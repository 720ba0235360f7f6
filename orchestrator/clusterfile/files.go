package clusterfile

import (
	"fmt"

	"github.com/flotilla/flotilla/cloudinit"
	"github.com/flotilla/flotilla/diag"
	"github.com/flotilla/flotilla/internal/lists"
	"github.com/flotilla/flotilla/internal/template"
	"github.com/flotilla/flotilla/orchestrator"
)

// bindFiles sets the fields of group for its file blocks, on_change and hosts, and checks the paths.
func (f *File) bindFiles(group *orchestrator.Group, d *decoder) {
	group.Hosts = d.decodeBool("hosts", false)
	symbols := symbolTable{}
	d.decodeBlocks("file", func(child *decoder) {
		child.validateFile("", cloudinit.File{Path: child.label})
		if err := symbols.declareName(fmt.Sprintf("file %q", child.label), child.location); err != nil {
			child.addError(err)
		}
	})
	if len(symbols) == 0 && !d.hasAttribute("on_change") {
		return
	}
	group.Files = func(self orchestrator.Self, cluster *orchestrator.Cluster) (cloudinit.FileSet, error) {
		nodeDecoder := f.getClusterScope(cluster).newNodeScope(self).newDecoder(d.block)
		files := nodeDecoder.decodeFileSet()
		return files, nodeDecoder.joinErrors()
	}
}

// decodeFileSet omits a file whose content is null, so that a file can be on only some of the nodes.
func (d *decoder) decodeFileSet() cloudinit.FileSet {
	var files cloudinit.FileSet
	d.decodeBlocks("file", func(child *decoder) {
		file := cloudinit.File{Path: child.label, Mode: child.decodeString("mode", "")}
		child.validateFile("mode", file)
		file.Owner = child.decodeString("owner", "")
		child.validateFile("owner", cloudinit.File{Path: file.Path, Owner: file.Owner})
		if text, isSet := child.decodePart("content"); isSet {
			file.Content = text.Content
			file.Redacted = text.Redacted
			files.Files = append(files.Files, file)
		}
	})
	text, _ := d.decodePart("on_change")
	files.OnChange = cloudinit.Script{Content: text.Content, Redacted: text.Redacted}
	return files
}

// validateFile reports an error in file at the attribute with that name, or else at the block.
func (d *decoder) validateFile(attributeName string, file cloudinit.File) {
	if err := file.Validate(); err != nil {
		d.addError(template.Errorf(diag.InvalidFile, d.locateAttribute(attributeName), "%s", err.Error()).
			WithHints(diag.Hints(err)...))
	}
}

// addHostsDependencies makes each group with hosts use the droplets of the groups that have no IPs of their own.
func addHostsDependencies(spec orchestrator.Spec) error {
	for i := range spec.Groups {
		group := &spec.Groups[i]
		if !group.Hosts {
			continue
		}
		for _, name := range lists.Without(spec.ListGroupsWithoutOwnIPs(), group.Name) {
			_, previousErr := spec.GroupsInDependencyOrder()
			group.UsesDroplets = lists.SortedUnique(append(group.UsesDroplets, name))
			if _, err := spec.GroupsInDependencyOrder(); err != nil && previousErr == nil {
				cause := diag.Errorf(diag.DependencyCycle,
					"hosts needs the addresses of group %s, whose droplets are created after this group's", name)
				return diag.Wrap(&orchestrator.GroupError{Group: group.Name, Err: cause}).
					WithHint(`give group %s reserved_ip = "each", or remove hosts`, name)
			}
		}
	}
	return nil
}
