package preload

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

var capital = regexp.MustCompile("[A-Z]")

func nameInC(name string) string { return strings.ToLower(capital.ReplaceAllString(name, "_$0")) }

// The compiler checks each of this package's claims about shared.h.
func TestTheLayoutIsThatOfTheLibrary(t *testing.T) {
	testenv.Need(t, "gcc")
	var source strings.Builder
	source.WriteString("#include <stddef.h>\n#include \"shared.h\"\n")
	claim := func(expression string, value any) {
		fmt.Fprintf(&source, "_Static_assert((%s) == %d, %[1]q);\n", expression, value)
	}
	for _, value := range []any{header{}, sample{}, call{}, chunk{}, fileNote{}, (*shared)(nil)} {
		layout := reflect.TypeOf(value)
		if layout.Kind() == reflect.Pointer {
			layout = layout.Elem()
		}
		claim("sizeof(struct "+nameInC(layout.Name())+")", layout.Size())
		for field := range layout.Fields() {
			name := nameInC(field.Name)
			if name != "_" {
				claim(fmt.Sprintf("offsetof(struct %s, %s)", nameInC(layout.Name()), name), field.Offset)
				claim(fmt.Sprintf("sizeof(((struct %s *)0)->%s)", nameInC(layout.Name()), name), field.Type.Size())
			}
		}
	}
	claim("SHARED_MAGIC", uint64(sharedMagic))
	claim("SHARED_VERSION", sharedVersion)
	claim("FINGERPRINTED_BYTES", fingerprintedBytes)
	claim("MAX_FRAMES", maxFrames)
	for name, value := range map[string]int{
		"SORT_ROW": sortRow, "SORT_SYSCALL": sortSyscall, "SORT_BLOCK": sortBlock, "SORT_CLOSE": sortClose,
		"SORT_COPY": sortCopy, "BACKING_MEMORY": backingMemory,
		"BLIND_TO_LOADS": blindToLoads, "BLIND_TO_SLOT": blindToSlot, "BLIND_TO_ENTRY": blindToEntry,
		"BLIND_TO_LOOKUP": blindToLookup, "BLIND_TO_NAMESPACE": blindToNamespace,
	} {
		claim(name, value)
	}
	inC := strings.NewReplacer("operator ", "", "[]", "_array")
	for i, name := range functionNames {
		claim("FUNCTION_"+strings.ToUpper(inC.Replace(name)), i)
	}
	endsInC := map[trace.StackEnd]string{
		trace.StackWhole: "WHOLE", trace.StackTooDeep: "TOO_DEEP", trace.StackUnknownCode: "UNKNOWN_CODE",
		trace.StackNoUnwindInfo: "NO_RULE", trace.StackUnreadable: "UNREADABLE", trace.StackDropped: "NO_ROOM",
	}
	for i, end := range stackEnds {
		claim("STACK_"+endsInC[end], i)
	}

	folder := filepath.Join(testenv.Root(), "preload")
	path := filepath.Join(t.TempDir(), "claims.c")
	if err := os.WriteFile(path, []byte(source.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	testenv.Output(t, "gcc", "-fsyntax-only", "-I", folder, path)

	text, err := os.ReadFile(filepath.Join(folder, "shared.h"))
	if err != nil {
		t.Fatal(err)
	}
	functions := strings.Count(string(text), "\n\tFUNCTION_")
	ends := strings.Count(string(text), "\n\tSTACK_")
	if functions != len(functionNames) || ends != len(stackEnds) {
		t.Errorf("shared.h has %d functions and %d ends of a stack", functions, ends)
	}
}
