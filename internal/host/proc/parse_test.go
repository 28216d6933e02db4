package proc

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const status = `Name:	VmPin: 9 kB
State:	S (sleeping)
Tgid:	4211
Uid:	1000	1001	1002	1003
VmPeak:	  900000 kB
VmSize:	  800000 kB
VmLck:	       7 kB
VmPin:	   65536 kB
VmRSS:	    7000 kB
RssAnon:	    1000 kB
RssFile:	    2000 kB
RssShmem:	    4000 kB
VmData:	  300000 kB
VmExe:	      20 kB
VmLib:	    1900 kB
VmSwap:	      30 kB
HugetlbPages:	    2048 kB
`

func TestParseStatus(t *testing.T) {
	got, err := parseStatus(status)
	want := Status{
		Anonymous: 3078 << 10, Shared: 4000 << 10, Cached: 2000 << 10, Pinned: 64 << 20,
		Data: 300000 << 10, Code: 1900 << 10, Mapped: 800000 << 10,
	}
	if err != nil || got != want {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
	if uid := field(status, "Uid"); uid != "1000" {
		t.Errorf("the real user is %q", uid)
	}
	if _, err := parseStatus("Name:\tkthreadd\nState:\tS (sleeping)\nTgid:\t2\n"); !errors.Is(err, ErrGone) {
		t.Errorf("a task with no memory gives %v", err)
	}
}

func TestParseMeminfo(t *testing.T) {
	got := parseMeminfo(`MemTotal:        8388608 kB
MemFree:          100000 kB
MemAvailable:    4194304 kB
Shmem:              1024 kB
ShmemHugePages:     2048 kB
`)
	if want := (MachineMemory{Total: 8 << 30, Available: 4 << 30, Shared: 1 << 20}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestParseStat(t *testing.T) {
	const line = "77 (a) (b c) STATE 12 77 12 0 -1 FLAGS 82 0 0 0 0 0 0 0 20 0 THREADS 0 86512 2703360 309 " +
		"18446744073709551615 94000000 94019881 140731000 0 0 0 0 0 0 0 0 0 17 1 0 0 0 0 0\n"
	stat := func(state, flags, threads string) string {
		return strings.NewReplacer("STATE", state, "FLAGS", flags, "THREADS", threads).Replace(line)
	}
	process := Identity{PID: 77, Parent: 12, Name: "a) (b c", Started: 86512, Image: 140731000}
	kernelThread := process
	kernelThread.IsKernel = true

	for _, c := range []struct {
		name, text string
		want       Identity
		wantErr    error
	}{
		{"running", stat("R", "4194304", "1"), process, nil},
		{"a kernel thread", stat("S", "2129984", "1"), kernelThread, nil},
		{"the first of two threads has ended", stat("Z", "4194308", "2"), process, nil},
		{"a zombie", stat("Z", "4194308", "1"), Identity{}, ErrGone},
		{"cut short", stat("R", "0", "1")[:60], Identity{}, ErrGone},
		{"unreadable", "", Identity{}, ErrGone},
	} {
		got, err := parseStat(77, c.text)
		if got != c.want || !errors.Is(err, c.wantErr) {
			t.Errorf("%s: got %+v and %v, want %+v and %v", c.name, got, err, c.want, c.wantErr)
		}
	}
}

func TestParseMaps(t *testing.T) {
	const maps = "00400000-00401000 r--p 00000000 fe:01 917         /usr/bin/job\n" +
		"00401000-00406000 r-xp 00001000 fe:01 917         /usr/bin/job\n" +
		"7f10a000-7f10c000 r-xp 0001a000 00:2f 52          /home/a/two  spaces.so (deleted)\n" +
		"7f20a000-7f20b000 rwxp 00000000 00:00 0 \n" +
		"7f30a000-7f30b000 r-xp 00000000 00:00 0           [vdso]\n"
	got := parseMaps(maps, func(permissions string) bool { return permissions != "r--p" })
	want := []Mapping{
		{0x401000, 0x406000, "r-xp", 0x1000, 917, "/usr/bin/job"},
		{0x7f10a000, 0x7f10c000, "r-xp", 0x1a000, 52, "/home/a/two  spaces.so"},
		{0x7f20a000, 0x7f20b000, "rwxp", 0, 0, ""},
		{0x7f30a000, 0x7f30b000, "r-xp", 0, 0, "[vdso]"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
