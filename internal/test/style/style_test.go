// Package style checks the conventions of the source code that no linter covers.
package style

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// listHeaderAssignments returns the position of each if header in file that modifies anything but an error.
func listHeaderAssignments(fileSet *token.FileSet, file *ast.File) []string {
	var positions []string
	for node := range ast.Preorder(file) {
		if statement, isIf := node.(*ast.IfStmt); isIf && modifiesNonError(statement.Init) {
			positions = append(positions, fileSet.Position(statement.Pos()).String())
		}
	}
	return positions
}

func modifiesNonError(statement ast.Stmt) bool {
	switch statement := statement.(type) {
	case *ast.IncDecStmt:
		return true
	case *ast.AssignStmt:
		return statement.Tok != token.DEFINE && slices.ContainsFunc(statement.Lhs, isNonErrorVariable)
	}
	return false
}

func isNonErrorVariable(expression ast.Expr) bool {
	identifier, isIdentifier := expression.(*ast.Ident)
	if !isIdentifier {
		return true
	}
	return identifier.Name != "_" && identifier.Name != "err" && !strings.HasSuffix(identifier.Name, "Err")
}

// listMixedConditions returns the position of each && that has an || as an operand, and the reverse.
func listMixedConditions(fileSet *token.FileSet, file *ast.File) []string {
	var positions []string
	for node := range ast.Preorder(file) {
		outer, isBinary := node.(*ast.BinaryExpr)
		if isBinary && slices.ContainsFunc([]ast.Expr{outer.X, outer.Y}, newOppositeOperatorMatcher(outer.Op)) {
			positions = append(positions, fileSet.Position(outer.Pos()).String())
		}
	}
	return positions
}

func newOppositeOperatorMatcher(operator token.Token) func(ast.Expr) bool {
	opposite := map[token.Token]token.Token{token.LAND: token.LOR, token.LOR: token.LAND}[operator]
	return func(operand ast.Expr) bool {
		inner, isBinary := ast.Unparen(operand).(*ast.BinaryExpr)
		return isBinary && inner.Op == opposite
	}
}

func TestViolationsAreFound(t *testing.T) {
	const source = `package p
func f() {
	if x := 1; x > 0 {}
	if _, err = g(); err != nil {}
	if x, err = g(); err != nil {}
	if x++; x > 0 {} else if s.field = 1; x > 0 {}
	_, _, _ = a && b && c, a && (b || c), a && b || c
}`
	fileSet := token.NewFileSet()
	file, err := parser.ParseFile(fileSet, "p.go", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	actual := append(listHeaderAssignments(fileSet, file), listMixedConditions(fileSet, file)...)
	if diff := cmp.Diff([]string{"p.go:5:2", "p.go:6:2", "p.go:6:24", "p.go:7:25", "p.go:7:40"}, actual); diff != "" {
		t.Error(diff)
	}
}

func TestSourceHasNoDenseStatements(t *testing.T) {
	fileSet := token.NewFileSet()
	checkFile := func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		file, err := parser.ParseFile(fileSet, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, position := range listHeaderAssignments(fileSet, file) {
			t.Errorf("%s: move the assignment out of the if header", position)
		}
		for _, position := range listMixedConditions(fileSet, file) {
			t.Errorf("%s: name an operand, so that the condition does not mix && and ||", position)
		}
		return nil
	}
	if err := filepath.WalkDir(filepath.Join("..", "..", ".."), checkFile); err != nil {
		t.Fatal(err)
	}
}
