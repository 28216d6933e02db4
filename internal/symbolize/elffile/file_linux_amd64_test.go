package elffile

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mrtrace/mrtrace/test/testenv"
)

// The library passes for glibc, and has a function in two versions.
const buildScript = `cd "$0"
cat >lib.c <<END
__thread int before = 1, errno;
int data = 1;
static int hidden(void) { return errno + before; }
int old_open(void) { return 1; }
int new_open(void) { return hidden(); }
int open_more(void) { return 2; }
__asm__(".symver old_open, open@V1; .symver new_open, open@@V2");
END
echo 'V1 { global: open; open_more; errno; data; local: *; }; V2 { global: open; } V1;' >lib.map
gcc -shared -fPIC -nostdlib -ftls-model=initial-exec -o lib.so lib.c \
	-Wl,--version-script=lib.map,-soname=libc.so.6,--build-id=0xabcdef0123,-Ttext-segment=0x400000`

func parse(t *testing.T, contents []byte) *File {
	t.Helper()
	file, err := New(bytes.NewReader(contents))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// withHeader returns a copy of a file with a changed header.
func withHeader(contents []byte, change func(*elf.Header64)) []byte {
	var header elf.Header64
	_, _ = binary.Decode(contents, binary.LittleEndian, &header)
	change(&header)
	changed := slices.Clone(contents)
	_, _ = binary.Encode(changed, binary.LittleEndian, &header)
	return changed
}

// TestALibrary takes debug/elf and readelf for the truth.
func TestALibrary(t *testing.T) {
	testenv.Need(t, "gcc", "readelf")
	folder := t.TempDir()
	testenv.Output(t, "sh", "-ec", buildScript, folder)
	path := filepath.Join(folder, "lib.so")
	contents, _ := os.ReadFile(path)
	file := parse(t, contents)
	truth, err := elf.NewFile(bytes.NewReader(contents))
	if err != nil {
		t.Fatal(err)
	}
	symbols, _ := truth.Symbols()
	function := func(symbol string, f Function) Function {
		s := symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == symbol })]
		f.Address = s.Value
		f.Size = s.Size
		return f
	}
	opens := []Function{
		function("old_open", Function{Name: "open", Version: "V1", Obsolete: true}),
		function("new_open", Function{Name: "open", Version: "V2"}),
	}

	t.Run("names", func(t *testing.T) {
		if file.Soname() != "libc.so.6" || file.BuildID() != "abcdef0123" {
			t.Errorf("got %q and %q", file.Soname(), file.BuildID())
		}
	})

	t.Run("functions", func(t *testing.T) {
		expect := func(find func(...string) ([]Function, error), want []Function) {
			got, err := find("open", "hidden", "data", "absent")
			slices.SortFunc(got, func(a, b Function) int { return strings.Compare(a.Version, b.Version) })
			if diff := cmp.Diff(want, got); diff != "" || err != nil {
				t.Error(err, diff)
			}
		}
		expect(file.Exports, opens)
		expect(file.Internals, append([]Function{function("hidden", Function{Name: "hidden", Local: true})}, opens...))
	})

	t.Run("addresses", func(t *testing.T) {
		text := truth.Section(".text")
		want, _ := text.Data()
		if got, err := file.Read(text.Addr, text.Size); !bytes.Equal(got, want) {
			t.Errorf("read %x: %v", got, err)
		}
		if got := file.ReadSome(text.Addr, 1<<20); !bytes.HasPrefix(got, want) {
			t.Errorf("read some: %x", got)
		}
		if _, err := file.Read(text.Addr, 1<<20); err == nil {
			t.Error("a read beyond the segment succeeds")
		}
		if offset, _ := file.Offset(text.Addr); offset != text.Offset {
			t.Errorf("the code is at %#x, want %#x", offset, text.Offset)
		}
		const start, length = 0x7f0000000000, 0x1000
		if bias, _ := file.Bias(start, length, text.Offset); text.Addr+bias != start {
			t.Errorf("the bias is %#x", bias)
		}
		if _, found := file.Bias(start, length, 1<<20); found {
			t.Error("a mapping without code has a bias")
		}
	})

	t.Run("errno", func(t *testing.T) {
		slot, err := file.ErrnoSlot()
		for line := range strings.Lines(testenv.Output(t, "readelf", "-rW", path)) {
			if strings.Contains(line, "errno") && strings.HasPrefix(line, fmt.Sprintf("%016x", slot)) {
				return
			}
		}
		t.Errorf("errno has no relocation at %#x: %v", slot, err)
	})

	t.Run("no section headers", func(t *testing.T) {
		bare := parse(t, withHeader(contents, func(h *elf.Header64) {
			h.Shnum = 0
			h.Shoff = 0
		}))
		present, _ := bare.Mentions("absent", "open_more")
		absent, _ := bare.Mentions("absent")
		if !present || absent || bare.BuildID() != "abcdef0123" {
			t.Errorf("got %t, %t and %q", present, absent, bare.BuildID())
		}
	})

	t.Run("refusals", func(t *testing.T) {
		for name, c := range map[string]struct {
			contents []byte
			want     error
		}{
			"a script":          {[]byte("#!/bin/sh\n"), ErrForeign},
			"another machine":   {withHeader(contents, func(h *elf.Header64) { h.Machine++ }), ErrForeign},
			"too many sections": {withHeader(contents, func(h *elf.Header64) { h.Shnum = maxHeaders + 1 }), ErrLimit},
			"cut in its header": {contents[:20], errTruncated},
			"cut in the middle": {contents[:len(contents)/2], errTruncated},
		} {
			if _, err := New(bytes.NewReader(c.contents)); !errors.Is(err, c.want) {
				t.Errorf("%s: got %v, want %v", name, err, c.want)
			}
		}
	})
}
