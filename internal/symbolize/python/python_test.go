package python

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

// The compiler checks this package's claims about cpython.h.
func TestTheLayoutIsThatOfTheHeader(t *testing.T) {
	testenv.Need(t, "gcc")
	source := "#include <stdbool.h>\n#include <stddef.h>\n#include <linux/types.h>\n" +
		"typedef void python_reader;\n#define python_word(reader, address) (address)\n#include \"cpython.h\"\n"
	claim := func(expression string, value any) {
		source += fmt.Sprintf("_Static_assert(%s == %d, %[1]q);\n", expression, value)
	}
	inC := func(name string) string {
		return strings.ToLower(regexp.MustCompile("[A-Z]").ReplaceAllString(name, "_$0"))
	}
	for layout, words := range map[reflect.Type]int{
		reflect.TypeFor[pythonFrame](): FrameWords, reflect.TypeFor[pythonCode](): codeWords,
	} {
		claim("sizeof(struct "+inC(layout.Name())+")", words*wordSize)
		for field := range layout.Fields() {
			claim(fmt.Sprintf("offsetof(struct %s, %s)", inC(layout.Name()), inC(field.Name)), field.Offset)
		}
	}
	for name, value := range map[string]int{
		"PYTHON_ENDS_CALL": flagEndsCall, "PYTHON_DESCRIBED": flagDescribed, "PYTHON_CUT": flagCut,
		"OLDEST_PYTHON": oldest, "NEWEST_PYTHON": newest,
	} {
		claim(name, value)
	}
	path := filepath.Join(t.TempDir(), "claims.c")
	if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	testenv.Output(t, "gcc", "-fsyntax-only", "-I", filepath.Join(testenv.Root(), "bpf"), path)
}

// listLines has the interpreter say which line each instruction of a large module is on.
const listLines = `
import argparse, dis, json
def each(code):
    yield code
    for constant in code.co_consts:
        if hasattr(constant, "co_code"):
            yield from each(constant)
def lines(code):
    if hasattr(code, "co_lines"):
        return {at: line or 0 for start, end, line in code.co_lines() for at in range(start, end, 2)}
    return dict(dis.findlinestarts(code))
print(json.dumps([
    {"First": c.co_firstlineno, "Table": list(getattr(c, "co_linetable", None) or c.co_lnotab), "Lines": lines(c)}
    for c in each(compile(open(argparse.__file__).read(), "a.py", "exec"))]))`

func TestEachVersion(t *testing.T) {
	if testing.Short() {
		testenv.Skip(t, "it needs packages from conda-forge")
	}
	for minor := oldest; minor <= newest; minor++ {
		version := fmt.Sprint("3.", minor)
		python := filepath.Join(testenv.Conda(t, "python-"+version), "bin", "python")
		if found := identify(t, python); found.Minor != minor || !strings.HasPrefix(found.Version, version) {
			t.Errorf("%s is taken for %+v", version, found)
		}
		var codes []struct {
			First int
			Table []byte
			Lines map[int]int
		}
		if err := json.Unmarshal([]byte(testenv.Output(t, python, "-c", listLines)), &codes); err != nil || len(codes) < 100 {
			t.Fatal(len(codes), err)
		}
		for _, c := range codes {
			table := lineTable{version: uint16(minor), first: c.First, data: string(c.Table)}
			for offset, want := range c.Lines {
				if got := table.lineAt(offset); got != want {
					t.Fatalf("%s: the code from line %d has line %d at %d, want %d", version, c.First, got, offset, want)
				}
			}
		}
	}
}

func identify(t *testing.T, path string) *Interpreter {
	contents, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer contents.Close()
	file, err := elffile.New(contents)
	if err != nil {
		t.Fatal(err)
	}
	return Identify(file)
}

func TestACodeObjectIsDescribedOnce(t *testing.T) {
	const name, file = 'f', 'a' | '.'<<8 | 'p'<<16 | 'y'<<24
	described := []uint64{7, flagDescribed << 32, 12, 9<<48 | 1<<40 | 1<<32 | 4<<16 | 1, name, file}
	known := []uint64{7, flagEndsCall << 32}
	var codes Codes
	frames, knows := codes.Learn(slices.Concat(described, known))
	line := trace.Line{Function: "f", File: "a.py", Number: 12}
	if got := codes.Resolve(frames); !knows || !reflect.DeepEqual(got, Stack{Calls: [][]trace.Line{{line, line}}}) {
		t.Errorf("got %+v", got)
	}
	frames, knows = codes.Learn(slices.Concat(known, []uint64{9, 0}, known))
	if got := codes.Resolve(frames); knows || !reflect.DeepEqual(got, Stack{Calls: [][]trace.Line{{line}}, IsCut: true}) {
		t.Errorf("with a description missing, got %+v", got)
	}
}

func FuzzLearn(f *testing.F) {
	f.Add(uint64(7), uint64(flagDescribed<<32|4), uint64(8<<32), uint64(11<<48|4<<32|8), ^uint64(0), uint64(0x7fe8))
	f.Fuzz(func(t *testing.T, a, b, c, d, e, g uint64) {
		var codes Codes
		frames, _ := codes.Learn([]uint64{a, b, c, d, e, g})
		if stack := codes.Resolve(frames); len(frames)%FrameWords != 0 || len(stack.Calls) > len(frames)/FrameWords {
			t.Errorf("%x gives %+v", frames, stack)
		}
	})
}
