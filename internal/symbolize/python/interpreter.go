// Package python turns what bpf/cpython.h reads out of a CPython process into functions, files and lines.
//
// [Identify] tells whether a file of code is an interpreter, and [Codes] decodes one process's frames. Both take
// their input from the job, and trust none of it.
package python

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// The minor versions whose frames can be read.
const (
	oldest = 9
	newest = 14
)

// These symbols tell the version. preload/python.c goes by the same.
const (
	inAnyVersion  = "PyEval_EvalFrameEx"
	evaluatorName = "_PyEval_EvalFrameDefault"
	since9        = "PyCMethod_New"
	since10       = "Py_NewRef"
	since11       = "Py_Version"
	withoutGIL    = "_Py_DecRefShared"
)

// Interpreter is a file that has CPython in it.
type Interpreter struct {
	// Version is as exact as the file tells, such as "3.12.7" or "3.9".
	Version string
	// Minor is 0 if its frames can't be read.
	Minor int

	evaluator, coldPart span
}

type span struct{ start, end uint64 }

func (s span) contains(address uint64) bool { return s.start <= address && address < s.end }

// Identify returns nil for any other file. It needs only the dynamic symbols, which a stripped one has too.
func Identify(file *elffile.File) *Interpreter {
	if name := file.Soname(); name != "" && !strings.Contains(name, "python") {
		return nil // which spares most libraries the search
	}
	symbols := file.Defined(inAnyVersion, evaluatorName, since9, since10, since11, withoutGIL)
	has := func(name string) bool { return symbols[name].Address != 0 }
	if !has(inAnyVersion) && !has(evaluatorName) {
		return nil
	}
	found := &Interpreter{Version: "3.8 or older"}
	minor := 0
	switch {
	case has(since11):
		found.Version, minor = versionAt(file, symbols[since11].Address)
	case has(since10):
		found.Version, minor = "3.10", 10
	case has(since9):
		found.Version, minor = "3.9", 9
	}
	if has(withoutGIL) {
		found.Version += " (free-threaded)"
		return found
	}
	if minor < oldest || minor > newest || !has(evaluatorName) {
		return found
	}
	evaluator := symbols[evaluatorName]
	found.Minor = minor
	found.evaluator = span{evaluator.Address, evaluator.Address + evaluator.Size}
	found.coldPart = coldPartOf(file, found.evaluator)
	return found
}

// versionAt reads a number in the form of PY_VERSION_HEX.
func versionAt(file *elffile.File, address uint64) (version string, minor int) {
	data, err := file.Read(address, 4)
	if err != nil {
		return "of an unknown version", 0
	}
	number := binary.BigEndian.AppendUint32(nil, binary.LittleEndian.Uint32(data))
	if number[0] == 3 {
		minor = int(number[1])
	}
	return fmt.Sprintf("%d.%d.%d", number[0], number[1], number[2]), minor
}

// Evaluates reports whether an address of the file is in the function that runs Python code.
func (i *Interpreter) Evaluates(address uint64) bool {
	return i.evaluator.contains(address) || i.coldPart.contains(address)
}
