package cloudinit

import (
	"bytes"
	"encoding/base64"
	"path"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// cloud-init runs its modules in this order: bootcmd, write_files, users and groups, packages,
// deferred write_files, runcmd.

// checkWriteFiles validates the write_files entries. programLines has the line of each program that runcmd runs.
func (c *configChecker) checkWriteFiles(programLines map[string]int) {
	files := listItems(findField(c.root, "write_files"))
	createdAccounts := c.collectCreatedAccounts()
	lastEntryByPath := map[string]*yaml.Node{}
	for _, file := range files {
		lastEntryByPath[findFieldText(file, "path")] = file
	}
	visited := map[*yaml.Node]bool{}
	for _, file := range files {
		if file.Kind != yaml.MappingNode || visited[file] {
			continue
		}
		visited[file] = true
		hasMergeKey := findField(file, "<<") != nil
		if findField(file, "path") == nil && !hasMergeKey {
			c.addDiagnostic(file.Line, newDiagnostic(checkShape, "a write_files entry has no path",
				`add path:, and check that only the first line of each entry starts with "- "`))
		}
		// YAML parses 644 as decimal, which is not a common mode. The decimal 420, for 0644, is in use and is valid.
		mode := findField(file, "permissions")
		if mode != nil && mode.Style == 0 && unprefixedOctalPattern.MatchString(mode.Value) {
			c.addDiagnostic(mode.Line, newDiagnostic(checkYAML, "permissions is parsed as a decimal number",
				`use a quoted octal mode such as "0644"`).withDetail(mode.Value))
			continue
		}
		if hasMergeKey { // the remaining checks need every key of the entry
			continue
		}
		c.checkWriteOrder(file, createdAccounts)
		filePath := findFieldText(file, "path")
		line, isExecuted := programLines[filePath]
		if isExecuted && lastEntryByPath[filePath] == file && filePath != "" &&
			!isExecutableMode(mode) && !c.canChangeMode(filePath) {
			c.addDiagnostic(line, newDiagnostic(checkFiles,
				"runcmd runs a file that write_files does not make executable",
				`set permissions: "0755"`).withDetail(filePath))
		}
		c.checkFileContent(file, isExecuted)
	}
}

// checkWriteOrder reports a file that is written before its volume, owner or home directory exists.
func (c *configChecker) checkWriteOrder(file *yaml.Node, createdAccounts map[string]bool) {
	const hint = "add defer: true"
	pathNode := findField(file, "path")
	if pathNode == nil || isTrue(findField(file, "defer")) {
		return
	}
	filePath := path.Join("/", pathNode.Value)
	for _, mount := range c.host.Mounts {
		if strings.HasPrefix(filePath, mount.Folder+"/") {
			c.addDiagnostic(pathNode.Line, newDiagnostic(checkFiles,
				"a file would be written before the volume at "+mount.Folder+" is mounted", hint,
			).withDetail(pathNode.Value))
			return
		}
	}
	for owner := range strings.SplitSeq(findFieldText(file, "owner"), ":") {
		owner = strings.TrimSpace(owner)
		isKnownToBeMissing := createdAccounts[owner] || c.host.hasDistributionImage()
		if !c.canAccountPreexist(owner) && isKnownToBeMissing {
			c.addDiagnostic(findField(file, "owner").Line, newDiagnostic(checkFiles,
				"a file's owner does not exist yet when write_files runs, so no later file would be written", hint,
			).withDetail(owner).asWarningIf(!createdAccounts[owner] || !c.host.hasDistributionImage()))
			return
		}
	}
	if relativePath, isInHome := strings.CutPrefix(filePath, "/home/"); isInHome {
		user, _, _ := strings.Cut(relativePath, "/")
		if createdAccounts[user] && !c.canAccountPreexist(user) && !c.hasSubstring("chown") {
			c.addDiagnostic(pathNode.Line, newDiagnostic(checkFiles,
				"a file is written before its user is created, so root would own the home directory", hint,
			).withDetail(pathNode.Value).asWarning())
		}
	}
}

// isExecutableMode reports whether mode has an execute bit, or cannot be parsed.
func isExecutableMode(mode *yaml.Node) bool {
	if mode == nil || isNull(mode) {
		return false
	}
	base := 8
	if mode.Style == 0 && !strings.HasPrefix(mode.Value, "0") {
		base = 10
	}
	bits, err := strconv.ParseUint(strings.TrimPrefix(mode.Value, "0o"), base, 32)
	return err != nil || bits&0o111 != 0
}

// modeCommandPattern matches a command that sets file modes, up to the end of its line.
var modeCommandPattern = regexp.MustCompile(`\b(?:chmod|install +-\w*m)\b.*`)

// canChangeMode reports whether a command in any part may change the mode of filePath.
func (c *checker) canChangeMode(filePath string) bool {
	for _, part := range c.parts {
		for _, command := range modeCommandPattern.FindAllString(part.Content, -1) {
			if strings.Contains(command, path.Base(filePath)) || strings.ContainsAny(command, `*${R\`) ||
				!strings.Contains(command, "/") {
				return true
			}
		}
	}
	return false
}

func (c *configChecker) checkFileContent(file *yaml.Node, isExecuted bool) {
	content := findField(file, "content")
	switch {
	case content == nil, isNull(content), content.Tag == "!!binary":
		return
	case hasJinjaPlaceholder(content.Value) && findField(file, "encoding") != nil:
		return
	case !isString(content):
		c.addDiagnostic(content.Line, newDiagnostic(checkShape, "a file's content is not a string",
			`write "content: |" and indent the text below it`))
		return
	}
	encoding := strings.ToLower(strings.TrimSpace(findFieldText(file, "encoding")))
	text, diagnostic := decodeFileContent(content.Value, encoding)
	if diagnostic != nil {
		c.addDiagnostic(content.Line, *diagnostic)
		return
	}
	if !strings.HasPrefix(text, "#!") || isTrue(findField(file, "append")) {
		return
	}
	sourceLines := c.listSourceLines(content)
	if len(sourceLines) > 1 && sourceLines[1] != "" && strings.HasPrefix(text, sourceLines[0]+" "+sourceLines[1]) {
		c.addDiagnostic(content.Line,
			newDiagnostic(checkShell, "YAML folds a script into a single line", `write "content: |"`))
		return
	}
	fileScript := script{
		name: "a script in write_files", text: text, isInYAML: true, canOverrideInterpreter: !isExecuted,
		mapLine: func(line int) int { return mapScalarLine(content, line) },
		// A script that is neither executable nor referenced may be a template for another program.
		isUncertain: !isExecuted && !isExecutableMode(findField(file, "permissions")) &&
			strings.Count(c.part.Content, findFieldText(file, "path")) < 2,
	}
	if text != content.Value {
		fileScript.mapLine = func(int) int { return content.Line }
	}
	c.checkScript(fileScript)
}

var nonBase64Pattern = regexp.MustCompile(`[^a-zA-Z0-9+/=]+`)

// decodeBase64 decodes text. Like Python, it skips characters outside the base64 alphabet,
// but only if the result is valid UTF-8, so that unencoded text is still an error.
func decodeBase64(text string) ([]byte, error) {
	text = strings.Join(strings.Fields(text), "")
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		lenientData, lenientErr := base64.StdEncoding.DecodeString(nonBase64Pattern.ReplaceAllString(text, ""))
		if lenientErr == nil && utf8.Valid(lenientData) {
			return lenientData, nil
		}
	}
	return data, err
}

// decodeFileContent returns content decoded according to encoding, or "" if content is compressed.
func decodeFileContent(content, encoding string) (string, *Problem) {
	const base64GzipPrefix = "H4sI"
	const base64ShebangPrefix = "IyEv"
	var data []byte
	var err error
	if encoding != "" || strings.HasPrefix(content, base64GzipPrefix) ||
		strings.HasPrefix(content, base64ShebangPrefix) {
		data, err = decodeBase64(content)
	}
	isGzip := err == nil && bytes.HasPrefix(data, gzipMagic)
	switch encoding {
	case "", "text/plain":
		decodesToScript := err == nil && bytes.HasPrefix(data, []byte("#!/"))
		if isGzip || decodesToScript {
			return "", new(newDiagnostic(checkFiles, "a file's base64 content would be written undecoded",
				"set encoding to b64 or gz+b64").asWarning())
		}
		return content, nil
	case "b64", "base64":
		if err != nil {
			return "", new(newDiagnostic(checkFiles, "a file's encoding is base64, but its content is not valid base64",
				"use base64encode() or filebase64()"))
		}
		return string(data), nil
	case "gz+b64", "gz+base64", "gzip+b64", "gzip+base64":
		if !isGzip && content != "" {
			return "", new(newDiagnostic(checkFiles,
				"a file's encoding is gzip+base64, but its content is not base64-encoded gzip", "use base64gzip()"))
		}
		return "", nil
	case "gz", "gzip":
		return "", new(newDiagnostic(checkFiles, "a file's encoding is gzip, but its content is text",
			"use base64gzip() and encoding: gz+b64"))
	}
	return "", new(newDiagnostic(checkFiles,
		"a file's encoding is unknown, so cloud-init would write the content undecoded",
		"set encoding to b64 or gz+b64, or omit it").asWarningIf(err != nil))
}
