package cloudinit

import (
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

var (
	dashImagePattern = regexp.MustCompile(`^(?:debian|ubuntu)-\d`)
	bashImagePattern = regexp.MustCompile(`^(?:fedora|centos|rockylinux|almalinux)-`)
	// noPipefailImagePattern matches the images whose version of dash does not support pipefail.
	noPipefailImagePattern = regexp.MustCompile(`^(?:debian-(?:9|1[012])|ubuntu-(?:1\d|2[0-3]|24-04))-`)
)

// hasShellSelection reports whether the script text re-executes itself under Bash, or detects its shell.
func hasShellSelection(text string) bool {
	return slices.ContainsFunc([]string{"BASH", "exec bash", "exec /bin/bash", "exec /usr/bin/env bash"},
		func(marker string) bool { return strings.Contains(text, marker) })
}

// hasDistributionImage reports whether h.Image is a distribution image, which has no user additions.
func (h Host) hasDistributionImage() bool {
	return dashImagePattern.MatchString(h.Image) || bashImagePattern.MatchString(h.Image)
}

// A dashChecker finds bashisms in a script that may run under dash, which is /bin/sh on Debian and Ubuntu.
type dashChecker struct {
	isEnabled   bool // dash may run the script
	isUncertain bool // another shell may run the script instead
	hasPipefail bool
	scriptText  string
	reported    map[string]bool // for each reported bashism, whether its failure was certain
}

func newDashChecker(s script, image string) *dashChecker {
	mayBeDash := s.shell == "sh" && !bashImagePattern.MatchString(image)
	isUnknownShell := s.shell == "sh" && !dashImagePattern.MatchString(image)
	return &dashChecker{
		isEnabled:   s.shell == "dash" || mayBeDash,
		isUncertain: s.canOverrideInterpreter || isUnknownShell,
		hasPipefail: dashImagePattern.MatchString(image) && !noPipefailImagePattern.MatchString(image),
		scriptText:  s.text,
		reported:    map[string]bool{},
	}
}

// A failureMode is how dash fails on a bashism.
type failureMode int

const (
	parseFailure   failureMode = iota // even in a branch that is not executed
	runtimeFailure                    // only if the bashism is executed
	silentFailure                     // dash behaves differently, which may be harmless
)

// checkNode returns a diagnostic if node, which is part of the top-level statement, is a bashism.
// It reports each bashism once, and a second time only if the failure has become certain.
func (d *dashChecker) checkNode(node syntax.Node, statement *syntax.Stmt) *Problem {
	if !d.isEnabled {
		return nil
	}
	bashism, mode := d.findBashism(node)
	if bashism == "" {
		return nil
	}
	if len(d.reported) == 0 && hasShellSelection(d.scriptText) {
		d.isEnabled = false
		return nil
	}
	alwaysFailsAtRuntime := mode == runtimeFailure && isUnconditional(node, statement)
	isCertain := mode == parseFailure || alwaysFailsAtRuntime
	wasCertain, isReported := d.reported[bashism]
	becomesCertain := isCertain && !wasCertain
	if isReported && !becomesCertain {
		return nil
	}
	d.reported[bashism] = isCertain
	return new(newDiagnostic(checkDash, bashism+" requires Bash, but on Debian and Ubuntu the script runs under dash",
		"use POSIX sh syntax, or move the code to a separate script that starts with #!/bin/bash",
	).asWarningIf(d.isUncertain || !isCertain))
}

// isUnconditional reports whether node is executed whenever statement is, with no fallback on failure.
func isUnconditional(node syntax.Node, statement *syntax.Stmt) bool {
	switch command := statement.Cmd.(type) {
	case *syntax.IfClause:
		_, isTest := node.(*syntax.TestClause)
		return isTest && len(command.Cond) > 0 && command.Cond[0].Cmd == node
	case *syntax.BinaryCmd:
		return command.Op == syntax.AndStmt && isUnconditional(node, command.X)
	case *syntax.CallExpr:
		_, isExpansion := node.(*syntax.ParamExp)
		return isExpansion || statement.Cmd == node
	}
	return statement.Cmd == node
}

var (
	bashBuiltins          = strings.Fields("source pushd popd shopt mapfile readarray disown")
	braceExpansionPattern = regexp.MustCompile(`\{(?:\d+\.\.\d+|[\w./-]*(?:,[\w./-]*)+)\}`)
)

// findBashism returns the name of the Bash feature that node uses, or "" if dash supports node.
func (d *dashChecker) findBashism(node syntax.Node) (bashism string, mode failureMode) {
	switch node := node.(type) {
	case *syntax.Stmt:
		if call, ok := node.Cmd.(*syntax.CallExpr); ok && len(node.Redirs) > 0 && len(call.Args) > 1 &&
			call.Args[0].Lit() == "echo" && call.Args[1].Lit() == "-e" && node.Redirs[0].Op != syntax.DplOut {
			return "echo -e", silentFailure // dash writes "-e" to the file
		}
	case *syntax.ArrayExpr:
		return "an array", parseFailure
	case *syntax.ProcSubst:
		return "<(...)", parseFailure
	case *syntax.CStyleLoop:
		return "for ((...))", parseFailure
	case *syntax.FuncDecl:
		if node.RsrvWord {
			return "the function keyword", parseFailure
		}
	case *syntax.BinaryCmd:
		if node.Op == syntax.PipeAll {
			return "|&", parseFailure
		}
	case *syntax.Redirect:
		switch node.Op {
		case syntax.WordHdoc:
			return "<<<", parseFailure
		case syntax.RdrAll, syntax.AppAll:
			return "&>", silentFailure // dash runs the command in the background
		default:
		}
	case *syntax.TestClause:
		return "[[", runtimeFailure
	case *syntax.LetClause:
		return "let", runtimeFailure
	case *syntax.ArithmCmd:
		return "((...))", silentFailure
	case *syntax.DeclClause:
		if name := node.Variant.Value; name == "declare" || name == "typeset" {
			return name, runtimeFailure
		}
	case *syntax.ParamExp:
		hasBashOperator := node.Exp != nil && node.Exp.Op >= syntax.UpperFirst
		if node.Repl != nil || node.Slice != nil || node.Index != nil || node.Excl || hasBashOperator {
			return "this ${...} expansion", runtimeFailure
		}
	case *syntax.SglQuoted:
		if node.Dollar {
			return "$'...'", silentFailure
		}
	case *syntax.WordIter:
		if slices.ContainsFunc(node.Items, hasBraceExpansion) {
			return "{a,b} or {1..9}", silentFailure
		}
	case *syntax.CallExpr:
		return d.findBashismInCall(node)
	}
	return "", silentFailure
}

func (d *dashChecker) findBashismInCall(call *syntax.CallExpr) (bashism string, mode failureMode) {
	if len(call.Args) == 0 {
		return "", silentFailure
	}
	switch name := unquoteWord(call.Args[0]); {
	case slices.Contains(bashBuiltins, name):
		return name, runtimeFailure
	case name == "set" && hasArgument(call, "pipefail") && !d.hasPipefail:
		return "pipefail", runtimeFailure
	case name == "[" && hasArgument(call, "=="), name == "test" && hasArgument(call, "=="):
		return "== in a test", runtimeFailure
	case slices.ContainsFunc(call.Args, hasBraceExpansion):
		return "{a,b} or {1..9}", silentFailure
	}
	return "", silentFailure
}

func hasArgument(call *syntax.CallExpr, argument string) bool {
	return slices.ContainsFunc(call.Args, func(word *syntax.Word) bool { return unquoteWord(word) == argument })
}

func hasBraceExpansion(word *syntax.Word) bool {
	return slices.ContainsFunc(word.Parts, func(part syntax.WordPart) bool {
		literal, ok := part.(*syntax.Lit)
		return ok && strings.Contains(literal.Value, "{") && braceExpansionPattern.MatchString(literal.Value)
	})
}
