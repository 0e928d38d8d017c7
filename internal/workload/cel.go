package workload

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/parser"
	"k8s.io/apimachinery/pkg/util/version"
	authenticationcel "k8s.io/apiserver/pkg/authentication/cel"
	apiservercel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/hangar-capi/hangar/internal/plane"
)

// This file compiles the expressions of spec.authentication. The manager's CEL is newer than any tenant's, and serves all of them,
// so it must take nothing that the tenant's could not, and nothing that would cost it much.

const (
	longestExpression = 1 << 10
	mostExpressions   = 256
	// firstMinorWithOptionalLists has the optionalListFunctions. Kubernetes does not pin the version of their library.
	firstMinorWithOptionalLists = 33
)

var optionalListFunctions = []string{"first", "last", "unwrap", "unwrapOpt"}

// A compiler is Kubernetes' own, without what one of its versions lacks.
type compiler struct {
	newest authenticationcel.Compiler
	minor  uint
	// syntax and libraries are that version's.
	syntax    *parser.Parser
	libraries *cel.Env
	compiled  int
}

func newCompiler(minor uint) (*compiler, error) {
	base := environment.MustBaseEnvSet(version.MajorMinor(1, min(max(minor, plane.OldestMinor), plane.NewestMinor)))
	syntax, syntaxErr := parser.NewParser(parser.EnableOptionalSyntax(true), parser.EnableIdentEscapeSyntax(false))
	libraries, err := base.NewExpressionsEnv().Extend(cel.Variable("claims", cel.DynType), cel.Variable("user", cel.DynType))
	return &compiler{newest: authenticationcel.NewCompiler(base), minor: minor, syntax: syntax, libraries: libraries}, errors.Join(syntaxErr, err)
}

func (c *compiler) CompileClaimsExpression(source authenticationcel.ExpressionAccessor) (authenticationcel.CompilationResult, error) {
	return c.compile(source, c.newest.CompileClaimsExpression)
}

func (c *compiler) CompileUserExpression(source authenticationcel.ExpressionAccessor) (authenticationcel.CompilationResult, error) {
	return c.compile(source, c.newest.CompileUserExpression)
}

func (c *compiler) compile(source authenticationcel.ExpressionAccessor,
	asNewest func(authenticationcel.ExpressionAccessor) (authenticationcel.CompilationResult, error)) (result authenticationcel.CompilationResult, err error) {
	if fault := c.faultOfSyntax(source.GetExpression()); fault != "" {
		return result, &apiservercel.Error{Type: apiservercel.ErrorTypeInvalid, Detail: fault}
	}
	result, err = asNewest(source)
	if err != nil {
		return result, err
	}
	if _, issues := c.libraries.Compile(source.GetExpression()); issues.Err() != nil {
		return result, &apiservercel.Error{Type: apiservercel.ErrorTypeInvalid, Detail: c.needsLater(issues.Err().Error())}
	}
	return result, nil
}

// faultOfSyntax says why an expression is not even to be checked for its types. It is empty if it may be.
func (c *compiler) faultOfSyntax(expression string) (fault string) {
	c.compiled++
	if len(expression) > longestExpression || c.compiled > mostExpressions {
		return fmt.Sprintf("there may be at most %d expressions, of %d bytes each", mostExpressions, longestExpression)
	}
	parsed, issues := c.syntax.Parse(common.NewTextSource(expression))
	if len(issues.GetErrors()) > 0 {
		return "compilation failed: " + issues.ToDisplayString()
	}
	ast.PreOrderVisit(parsed.Expr(), ast.NewExprVisitor(func(part ast.Expr) {
		if hasComputedKey(part) {
			fault = "the keys of a map must be literals"
		}
		name := part.AsCall().FunctionName()
		if slices.Contains(optionalListFunctions, name) && c.minor < firstMinorWithOptionalLists {
			fault = c.needsLater(name)
		}
	}))
	return fault
}

// hasComputedKey finds the one way to double a type at each step. Thirty such steps fit in a line, and would take all of the manager's memory.
func hasComputedKey(part ast.Expr) bool {
	return slices.ContainsFunc(part.AsMap().Entries(), func(entry ast.EntryExpr) bool { return entry.AsMapEntry().Key().Kind() != ast.LiteralKind })
}

func (c *compiler) needsLater(what string) string {
	return fmt.Sprintf("needs a later Kubernetes than 1.%d to run first: %s", c.minor, what)
}
