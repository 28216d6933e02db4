package probes

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/entry"
	"github.com/mrtrace/mrtrace/test/testenv"
)

var objdump = testenv.Machine + "-linux-gnu-objdump"

// instructionsOf returns what objdump finds at some addresses of a file, by their hexadecimal forms.
func instructionsOf(t *testing.T, path string, from, to uint64) map[string]string {
	listing := testenv.Output(t, objdump, "-d", "--no-show-raw-insn",
		fmt.Sprint("--start-address=", from), fmt.Sprint("--stop-address=", to), path)
	instructions := map[string]string{}
	for line := range strings.Lines(listing) {
		if address, instruction, found := strings.Cut(line, ":\t"); found {
			instructions[strings.TrimSpace(address)] = instruction
		}
	}
	return instructions
}

// A breakpoint inside an instruction would kill the job. The truth is objdump, on the real libraries.
func TestAllocatorsAreProbedAtTheirRetInstructions(t *testing.T) {
	testenv.Need(t, objdump)
	folder := cmp.Or(os.Getenv("MRTRACE_GUEST_ROOT"), "/") // under emulation, the libraries are the guest's
	for _, library := range []string{"libc.so.6", "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"} {
		t.Run(library, func(t *testing.T) {
			path := filepath.Join(folder, testenv.Libraries, library)
			if _, err := os.Stat(path); err != nil {
				t.Skip("it needs " + path)
			}
			file, _ := resolveFile(t, path)
			matches, err := ResolveAllocator(file)
			if err != nil || len(matches) == 0 || IsGlibc(file) != (library == "libc.so.6") {
				t.Fatalf("%d functions (%v), and IsGlibc is %t", len(matches), err, IsGlibc(file))
			}
			plans := Plans(file, matches, entry.Prefer)
			var addresses []uint64
			for _, plan := range plans {
				addresses = append(append(addresses, plan.Function.Address), plan.Addresses()...)
			}
			instructions := instructionsOf(t, path, slices.Min(addresses), slices.Max(addresses)+entry.LongestInstruction)
			for _, plan := range plans {
				checkAllocatorPlan(t, plan, instructions)
				endsInMemset := slices.ContainsFunc(plan.Exits, func(e entry.Exit) bool { return e.ViaMemset })
				if IsGlibc(file) && plan.Probe().Symbol == "calloc" && !endsInMemset {
					t.Errorf("calloc's exits are in memset, or miss it: %+v", plan.Exits)
				}
			}
		})
	}
}

func checkAllocatorPlan(t *testing.T, plan Plan, instructions map[string]string) {
	symbol := plan.Probe().Symbol
	if plan.Err != nil || len(plan.Entries) == 0 || (len(plan.Exits) == 0) != plan.Probe().EndsAtEntry() {
		t.Errorf("%s has the plan %+v", symbol, plan)
	}
	for _, site := range plan.Entries {
		if instructions[fmt.Sprintf("%x", site.Address)] == "" {
			t.Errorf("%s: no instruction starts at %#x", symbol, site.Address)
		}
	}
	for _, exit := range plan.Exits {
		want := `\bret`
		if exit.ViaMemset {
			want = `\b(jmp|b)\s`
		}
		if got := instructions[fmt.Sprintf("%x", exit.Address)]; exit.ReturnProbe || !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s: %+v is at %q", symbol, exit, got)
		}
	}
}
