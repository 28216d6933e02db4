//go:build amd64 || arm64

package python

import (
	"slices"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
)

// coldPartOf finds where the compiler has moved a function's rare paths. A stripped file has no symbol for that,
// but it is where most of the jumps go that leave the function.
func coldPartOf(file *elffile.File, function span) span {
	const (
		fewestJumps  = 16
		mostExamined = 1 << 20
	)
	code := file.ReadSome(function.start, min(function.end-function.start, mostExamined))
	targets := slices.DeleteFunc(farJumps(code, function.start), func(target uint64) bool {
		return function.contains(target) || !file.Loads(target)
	})
	if len(targets) < fewestJumps {
		return span{}
	}
	slices.Sort(targets)
	start, end := unwind.NewTable(file).FunctionAt(targets[len(targets)/2])
	return span{start, end}
}
