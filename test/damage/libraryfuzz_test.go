package damage

import (
	"bytes"
	"debug/elf"
	"runtime/metrics"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/internal/symbolize/elffile"
)

// allocated is the bytes of all allocations so far.
func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func surviveLibrary(t *testing.T, library []byte, root string, addresses []uint64) {
	before := allocated()
	if file, err := elffile.New(bytes.NewReader(library)); err == nil {
		readAsATracer(file, root, addresses)
	}
	if taken := allocated() - before; taken > 1<<30 {
		t.Errorf("a file of %d bytes had %d allocated", len(library), taken)
	}
}

// FuzzLibrary changes any byte, and so mostly tries the headers.
func FuzzLibrary(f *testing.F) {
	libraries, root := buildLibraries(f, libraryBuilds...)
	for _, library := range libraries {
		f.Add(library)
		f.Add(library[:len(library)/2])
	}
	addresses := codeOf(libraries[0])
	f.Fuzz(func(t *testing.T, library []byte) { surviveLibrary(t, library, root, addresses) })
}

func FuzzDWARF(f *testing.F) {
	fuzzSections(f, func(name string) bool { return strings.HasPrefix(name, ".debug_") })
}

func FuzzUnwindRules(f *testing.F) {
	fuzzSections(f, func(name string) bool { return strings.Contains(name, "_frame") })
}

func FuzzSymbolsAndCode(f *testing.F) {
	fuzzSections(f, func(name string) bool {
		return !strings.HasPrefix(name, ".debug_") && !strings.Contains(name, "_frame")
	})
}

// fuzzSections changes one section of a sound file.
func fuzzSections(f *testing.F, isWanted func(name string) bool) {
	type target struct {
		library   []byte
		section   string
		addresses []uint64
	}
	var targets []target
	libraries, root := buildLibraries(f, libraryBuilds...)
	for _, library := range libraries {
		for _, s := range parsed(library).Sections[1:] {
			if isWanted(s.Name) && s.Type != elf.SHT_NOBITS {
				f.Add(uint8(len(targets)), library[s.Offset:][:s.FileSize])
				targets = append(targets, target{library, s.Name, codeOf(library)})
			}
		}
	}
	f.Fuzz(func(t *testing.T, choice uint8, contents []byte) {
		chosen := targets[int(choice)%len(targets)]
		surviveLibrary(t, withSection(chosen.library, chosen.section, contents), root, chosen.addresses)
	})
}
