package symbols

import (
	"regexp"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

var (
	// Compilers mark the copies and parts that they make of a function.
	cloneSuffix = regexp.MustCompile(`(\.(cold|constprop|isra|part|lto_priv|localalias|llvm)(\.\d+)?)+$`)

	fortranProcedures = []*regexp.Regexp{
		regexp.MustCompile(`^__([a-z][\w.]*?)_MOD_(\w+)$`),   // gfortran
		regexp.MustCompile(`^([a-z]\w*?)_mp_([a-z]\w*)_$`),   // Intel
		regexp.MustCompile(`^_QM([a-z0-9_]+)P([a-z0-9_]+)$`), // Flang
		regexp.MustCompile(`^__([a-z]\w*?)_NMOD_(\w+)$`),     // IBM XL
	}
)

func isMangled(symbol string) bool { return strings.HasPrefix(symbol, "_Z") }

// Demangle returns a C++, Rust or Fortran symbol as the source has it, with
// its scope and without its parameters.
func Demangle(symbol string) string {
	symbol, _, _ = strings.Cut(symbol, "@")
	symbol = cloneSuffix.ReplaceAllString(symbol, "")
	for _, pattern := range fortranProcedures {
		if parts := pattern.FindStringSubmatch(symbol); parts != nil {
			return parts[1] + "::" + parts[2]
		}
	}
	const maxLengthLog2 = 12
	return demangle.Filter(symbol, demangle.NoParams, demangle.MaxLength(maxLengthLog2))
}
