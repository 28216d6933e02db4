package report

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/mrtrace/mrtrace/analyzer"
)

func frameName(f analyzer.Frame) string { return cmp.Or(f.Function, fmt.Sprintf("%#x", f.Address)) }

// framePlace is the file and line, or else the module.
func framePlace(f analyzer.Frame) string {
	switch {
	case f.Line > 0:
		return fmt.Sprintf("%s:%d", f.File, f.Line)
	case f.Language != "":
		return f.File
	}
	return moduleName(f)
}

// libraryPlace is the like of "libmpi 5.0.11", for a frame whose lines would tell its user nothing.
func libraryPlace(f analyzer.Frame) string {
	if f.Library == "Python" && (f.Language == "" || strings.HasPrefix(f.File, "<")) {
		return strings.TrimSpace("Python " + f.ModuleVersion)
	}
	if f.Language != "" {
		return f.Library + ", " + framePlace(f)
	}
	name, _, isShared := strings.Cut(moduleName(f), ".so")
	if !isShared && f.ModuleVersion == "" { // it is linked in, or inlined
		return framePlace(f)
	}
	return strings.TrimSpace(name + " " + f.ModuleVersion)
}

// pythonTag is the long part of a name such as MPI.cpython-312-x86_64-linux-gnu.so.
var pythonTag = regexp.MustCompile(`\.cpython-[\w-]+`)

func moduleName(f analyzer.Frame) string { return pythonTag.ReplaceAllString(f.Module, "") }

var (
	cppNoise = strings.NewReplacer("(anonymous namespace)::", "", "__cxx11::", "", "[abi:cxx11]", "")
	// angleOperator matches the operators whose signs are no brackets.
	angleOperator = regexp.MustCompile(`^operator(<=>|<<=?|>>=?|<=?|>=?|->\*?)`)
)

// shortName leaves out the arguments of C++ templates, and the result type that a template's name starts with.
func shortName(function string) string {
	if !strings.Contains(function, "::") && strings.Index(function, "<") <= 0 { // which spares Python's <module>
		return function
	}
	var short strings.Builder
	depth := 0
	rest := cppNoise.Replace(function)
	for rest != "" {
		next := rest[:1]
		if strings.HasPrefix(rest, "operator") {
			next = cmp.Or(angleOperator.FindString(rest), next)
		}
		rest = rest[len(next):]
		if next == ">" {
			depth = max(depth-1, 0)
		}
		if depth == 0 {
			short.WriteString(next)
		}
		if next == "<" {
			depth++
		}
	}
	name := short.String()
	beforeName := name[:len(name)-len(strings.TrimLeftFunc(name, func(r rune) bool { return r != '(' && r != '{' }))]
	beforeName, _, _ = strings.Cut(beforeName, "operator")
	return name[strings.LastIndex(beforeName, " ")+1:]
}

// elide cuts the middle out of a text that has more than some characters.
func elide(text string, width int) string {
	const dots = "..."
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	head := (width - len(dots)) / 3
	return string(runes[:head]) + dots + string(runes[len(runes)-(width-len(dots)-head):])
}
