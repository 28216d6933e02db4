package python

import (
	"encoding/binary"
	"slices"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/symbolize/unwind"
)

// coldPartOf finds where the compiler has moved a function's rare paths. A stripped file has no symbol for that,
// but it is where most of the conditional jumps go that leave the function.
func coldPartOf(file *elffile.File, function span) span {
	const (
		jumpSize     = 6 // 0f 8x, and a distance
		fewestJumps  = 16
		mostExamined = 1 << 20
	)
	code := file.ReadSome(function.start, min(function.end-function.start, mostExamined))
	var targets []uint64
	for i := 0; i+jumpSize <= len(code); i++ {
		if code[i] != 0x0f || code[i+1]&0xf0 != 0x80 {
			continue
		}
		distance := int32(binary.LittleEndian.Uint32(code[i+2:]))
		target := function.start + uint64(i+jumpSize) + uint64(distance)
		if !function.contains(target) && file.Loads(target) {
			targets = append(targets, target)
		}
	}
	if len(targets) < fewestJumps {
		return span{}
	}
	slices.Sort(targets)
	start, end := unwind.NewTable(file).FunctionAt(targets[len(targets)/2])
	return span{start, end}
}
