package template

import (
	"bytes"
	"cmp"
	"errors"
	"iter"
	"regexp"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

const (
	maxParseErrorCount = 20
	maxReparseCount    = 3
	minSplitTokenCount = 1000 // splitLiterals does not change a source with fewer tokens
)

type (
	lexFunc                     func([]byte, string, hcl.Pos) (hclsyntax.Tokens, hcl.Diagnostics)
	parseFunc[T hclsyntax.Node] func([]byte, string, hcl.Pos) (T, hcl.Diagnostics)
)

// ParseConfig parses a file of blocks and attributes.
func ParseConfig(source []byte, filename string) (hcl.Body, error) {
	body, err := parseSource(source, filename, hcl.InitialPos, hclsyntax.LexConfig, parseBody)
	if err != nil {
		return nil, err
	}
	return body, nil
}

func parseBody(source []byte, filename string, start hcl.Pos) (*hclsyntax.Body, hcl.Diagnostics) {
	file, diags := hclsyntax.ParseConfig(source, filename, start)
	return file.Body.(*hclsyntax.Body), diags
}

// ParseExpression parses a single expression.
func ParseExpression(source []byte, filename string) (hclsyntax.Expression, error) {
	return parseSource(source, filename, hcl.InitialPos, hclsyntax.LexExpression, hclsyntax.ParseExpression)
}

// ParseTemplate parses text with interpolations.
func ParseTemplate(source []byte, filename string, start hcl.Pos) (hclsyntax.Expression, error) {
	return parseSource(source, filename, start, hclsyntax.LexTemplate, hclsyntax.ParseTemplate)
}

// parseSource returns both a node and an error if the only syntax errors are missing escapes.
func parseSource[T hclsyntax.Node](
	source []byte, filename string, start hcl.Pos, lexTokens lexFunc, parseNode parseFunc[T],
) (T, error) {
	var zero T
	// The HCL parser has no recursion limit. Lexing growing prefixes rejects most oversized input early.
	var tokens hclsyntax.Tokens
	for prefixSize := 64 << 10; ; prefixSize *= 4 {
		tokens, _ = lexTokens(source[:min(prefixSize, len(source))], filename, start) // parseNode reports lexer errors
		if err := cmp.Or(checkNestingDepth(tokens), checkMarkerCount(tokens)); err != nil {
			return zero, err
		}
		if prefixSize >= len(source) {
			break
		}
	}
	node, diags := parseNode(splitLiterals(source, tokens, start), filename, start)

	var errs []error
	// The lexer treats the rest of the line after ${# as a comment, so several passes may be required.
	for pass := 0; pass < maxReparseCount && diags.HasErrors(); pass++ {
		sequences := findUnescapedSequences(source, tokens, start)
		if len(sequences) == 0 {
			break
		}
		for _, sequence := range sequences[:min(len(sequences), maxParseErrorCount)] {
			errs = append(errs, newExpressionError(sequence.location, "%s is not valid template syntax", sequence.text).
				WithHint("to pass it to the shell, write %c%s", sequence.text[0], sequence.text))
		}
		if len(errs) >= maxParseErrorCount {
			return zero, errors.Join(errs...)
		}
		for _, sequence := range slices.Backward(sequences) {
			source = slices.Insert(slices.Clip(source), sequence.location.Start.Byte-start.Byte, sequence.text[0])
		}
		tokens, _ = lexTokens(source, filename, start)
		node, diags = parseNode(splitLiterals(source, tokens, start), filename, start)
	}
	if diags.HasErrors() {
		errs = append(errs, ConvertDiagnostics(diags[:min(len(diags), maxParseErrorCount)]))
		return zero, errors.Join(errs...)
	}
	instrumentSyntaxTree(node)
	return node, errors.Join(errs...)
}

// iterateLiteralBoundaries yields each literal token that is followed by another literal token, and whether
// an interpolation can be inserted between them. The lexer splits a literal at each newline, $ and %,
// and the HCL parser concatenates the tokens in quadratic time.
func iterateLiteralBoundaries(tokens hclsyntax.Tokens) iter.Seq2[hclsyntax.Token, bool] {
	return func(yield func(hclsyntax.Token, bool) bool) {
		dedentDepth := 0
		for i, token := range tokens[:len(tokens)-1] {
			isLiteral := token.Type == hclsyntax.TokenStringLit || token.Type == hclsyntax.TokenQuotedLit
			isHeredocStart := token.Type == hclsyntax.TokenOHeredoc
			switch {
			case isHeredocStart && dedentDepth > 0, isHeredocStart && bytes.HasPrefix(token.Bytes, []byte("<<-")):
				dedentDepth++ // in a <<- heredoc, the first token of each line determines the indentation
			case token.Type == hclsyntax.TokenCHeredoc:
				dedentDepth = max(dedentDepth-1, 0)
			case isLiteral && tokens[i+1].Type == token.Type:
				canSplit := dedentDepth == 0 && bytes.HasSuffix(token.Bytes, []byte("\n"))
				if !yield(token, canSplit) {
					return
				}
			}
		}
	}
}

// splitLiterals inserts an empty interpolation between the lines of a long source, to prevent concatenation.
func splitLiterals(source []byte, tokens hclsyntax.Tokens, start hcl.Pos) []byte {
	if len(tokens) < minSplitTokenCount {
		return source
	}
	var result []byte
	offset := 0
	for token, canSplit := range iterateLiteralBoundaries(tokens) {
		if canSplit {
			end := token.Range.End.Byte - start.Byte
			result = append(result, source[offset:end]...)
			result = append(result, `${""}`...)
			offset = end
		}
	}
	return append(result, source[offset:]...)
}

// checkMarkerCount limits the concatenations that splitLiterals cannot prevent. Each marker has two boundaries.
func checkMarkerCount(tokens hclsyntax.Tokens) error {
	boundaryCount := 0
	for token, canSplit := range iterateLiteralBoundaries(tokens) {
		if !canSplit {
			boundaryCount++
		}
		if boundaryCount > 2*maxMarkerCount {
			return newExpressionError(token.Range,
				"the source exceeds the limit of %d $ and %% characters and <<- heredoc lines", maxMarkerCount).
				WithHint("read long text with file(), which has no such limit")
		}
	}
	return nil
}

// shellSyntaxPattern matches sequences such as ${PORT:-80}, ${#list[@]} and %{http_code}.
var shellSyntaxPattern = regexp.MustCompile(`^(?:\$\{(?:[#!@*?]|\w+[:#%/^,=+?@\[-])[^}\n]{0,60}\}|%\{[\w:]+\})`)

type unescapedSequence struct {
	location hcl.Range
	text     string
}

// findUnescapedSequences returns the sequences in source that match shellSyntaxPattern and are not valid HCL.
func findUnescapedSequences(source []byte, tokens hclsyntax.Tokens, start hcl.Pos) []unescapedSequence {
	var sequences []unescapedSequence
	for _, token := range tokens {
		if token.Type != hclsyntax.TokenTemplateInterp && token.Type != hclsyntax.TokenTemplateControl {
			continue
		}
		text := shellSyntaxPattern.Find(source[token.Range.Start.Byte-start.Byte:])
		if text == nil || slices.Contains([]string{"%{else}", "%{endif}", "%{endfor}"}, string(text)) {
			continue
		}
		if _, diags := hclsyntax.ParseTemplate(text, "", hcl.InitialPos); diags.HasErrors() {
			sequences = append(sequences, unescapedSequence{token.Range, string(text)})
		}
	}
	return sequences
}

var depthChangeByDirective = map[string]int{"if": 1, "for": 1, "endif": -1, "endfor": -1}

func checkNestingDepth(tokens hclsyntax.Tokens) error {
	// Operators also cause recursion, but use far less stack than brackets.
	const maxOperatorCount = 50 * MaxDepth
	var depth, operatorCount int
	for i, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOParen, hclsyntax.TokenOBrack, hclsyntax.TokenOBrace, hclsyntax.TokenTemplateInterp,
			hclsyntax.TokenTemplateControl:
			depth++
		case hclsyntax.TokenCParen, hclsyntax.TokenCBrack, hclsyntax.TokenCBrace, hclsyntax.TokenTemplateSeqEnd:
			depth = max(depth-1, 0)
		case hclsyntax.TokenIdent:
			if i > 0 && tokens[i-1].Type == hclsyntax.TokenTemplateControl {
				depth += depthChangeByDirective[string(token.Bytes)]
			}
		case hclsyntax.TokenBang, hclsyntax.TokenMinus, hclsyntax.TokenPlus, hclsyntax.TokenStar, hclsyntax.TokenSlash,
			hclsyntax.TokenQuestion, hclsyntax.TokenAnd, hclsyntax.TokenOr:
			operatorCount++
		case hclsyntax.TokenComma, hclsyntax.TokenEqual, hclsyntax.TokenStringLit:
			operatorCount = 0
		default:
		}
		if depth > MaxDepth || operatorCount > maxOperatorCount {
			return newExpressionError(token.Range, "%w", ErrTooDeep)
		}
	}
	return nil
}

// instrumentSyntaxTree wraps each loop collection under root in a limitedLoopExpr, and each template in a
// redactingTemplateExpr. The HCL implementation would mark the entire string if any part of it is sensitive.
func instrumentSyntaxTree(root hclsyntax.Node) {
	var templates []*hclsyntax.TemplateExpr
	var loops []*hclsyntax.ForExpr
	_ = hclsyntax.VisitAll(root, func(node hclsyntax.Node) hcl.Diagnostics {
		switch expr := node.(type) {
		case *hclsyntax.TemplateExpr:
			if !expr.IsStringLiteral() && len(expr.Parts) > 0 {
				templates = append(templates, expr)
			}
		case *hclsyntax.ForExpr:
			loops = append(loops, expr)
		}
		return nil
	})
	for _, loop := range loops {
		collection := &hclsyntax.ParenthesesExpr{Expression: loop.CollExpr, SrcRange: loop.CollExpr.Range()}
		loop.CollExpr = limitedLoopExpr{collection}
	}
	for _, template := range templates {
		original := &hclsyntax.TemplateExpr{Parts: template.Parts, SrcRange: template.SrcRange}
		template.Parts = []hclsyntax.Expression{redactingTemplateExpr{original}}
	}
}
