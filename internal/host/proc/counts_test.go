package proc

import (
	"strings"
	"testing"
)

func TestMappingsAreCountedByWhatTheyAre(t *testing.T) {
	const maps = `1000-2000 r--p 00000000 fe:00 7 /usr/lib/libc.so.6
2000-3000 r-xp 00001000 fe:00 7 /usr/lib/libc.so.6
3000-4000 rw-p 00002000 fe:00 7 /usr/lib/libc.so.6
4000-5000 r--s 00000000 fe:00 8 /data/a table
5000-6000 r--s 00000000 fe:00 8 /data/a table
6000-7000 ---p 00000000 00:00 0
7000-807000 rw-p 00000000 00:00 0
807000-4000000 ---p 00000000 00:00 0
4000000-4021000 rw-p 00000000 00:00 0
ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0 [vsyscall]
`
	got, err := countMappings(strings.NewReader(maps))
	if want := (MappingCounts{All: 9, OfFiles: 2, Stacks: 1}); err != nil || got != want {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
	if _, err := countMappings(strings.NewReader("")); err == nil {
		t.Error("a process with no mappings has ended")
	}
}
