package entry

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

// assembled saves doing the cases again as seeds.
var assembled = map[string][]byte{}

func assemble(t testing.TB, source string) []byte {
	if code, known := assembled[source]; known {
		return code
	}
	tools := testenv.Machine + "-linux-gnu-"
	testenv.Need(t, tools+"as", tools+"objcopy")
	path := filepath.Join(t.TempDir(), "code")
	testenv.Output(t, "sh", "-ec", `echo "$1" | "$2"as -o "$0"; "$2"objcopy -O binary -j .text "$0"`, path, source, tools)
	code, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	assembled[source] = code
	return code
}

// hooked is a function of the first size bytes, with a pointer and a size for arguments.
func hooked(code []byte, size uint64) Function {
	return Function{
		Size: size, Status: true, Needs: [ArgumentRegisters]int{8, 8},
		Code:     func(address uint64) []byte { return code[min(address, uint64(len(code))):] },
		Reserved: func(address uint64) bool { return address < PatchSize },
	}
}

func describe(plan *Plan, err error) string {
	if err != nil {
		return err.Error()
	}
	var parts []string
	for _, e := range plan.Entries {
		parts = append(parts, fmt.Sprintf("entry %d depth %d %v", e.Address, e.Depth, e.Arguments[:2]))
	}
	for _, e := range plan.Exits {
		form := "ret "
		if e.ReturnProbe {
			form = "return probe "
		} else if e.ViaMemset {
			form = "memset "
		}
		parts = append(parts, fmt.Sprint(form, e.Address))
	}
	return strings.Join(parts, ", ")
}

func TestChoose(t *testing.T) {
	for _, c := range cases {
		code := assemble(t, c.source)
		size := c.size
		if size == 0 {
			size = uint64(len(code))
		}
		got := describe(Choose(hooked(code, size), c.returnProbes))
		isReason := strings.HasPrefix(c.want, "it")
		if got != c.want && (!isReason || !strings.HasPrefix(got, c.want)) {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
}

func FuzzChoose(f *testing.F) {
	for _, c := range cases {
		f.Add(assemble(f, c.source), uint8(c.returnProbes))
	}
	f.Fuzz(func(t *testing.T, code []byte, choice uint8) {
		returnProbes := ReturnProbes(choice % 3)
		plan, err := Choose(hooked(code, uint64(len(code))), returnProbes)
		if err != nil {
			return
		}
		for _, e := range plan.Entries {
			if e.Address < PatchSize {
				t.Errorf("an entry probe is at %d", e.Address)
			}
		}
		for _, e := range plan.Exits {
			if e.Address < PatchSize || e.ReturnProbe && returnProbes == Forbid {
				t.Errorf("an exit is %+v", e)
			}
		}
	})
}

// planCase is a function's source, and its plan as describe has it, or how its error starts.
type planCase struct {
	name, source string
	size         uint64 // 0 for all of it
	returnProbes ReturnProbes
	want         string
}
