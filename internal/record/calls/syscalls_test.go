package calls

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func TestWhatAnMmapIs(t *testing.T) {
	const writable = unix.PROT_READ | unix.PROT_WRITE
	for name, c := range map[string]struct {
		protection, flags uint64
		ofFile, fails     bool
		op                trace.Op
		want              trace.Flags
		isIgnored         bool
	}{
		"memory":        {protection: writable, op: trace.OpAcquire},
		"shared memory": {protection: writable, flags: unix.MAP_SHARED, op: trace.OpAcquire, want: trace.FlagShared},
		"a reservation": {flags: unix.MAP_FIXED, op: trace.OpReserve, want: trace.FlagReplaces},
		"a view":        {protection: unix.PROT_READ, flags: unix.MAP_SHARED, op: trace.OpMap},
		"a stack":       {protection: writable, flags: unix.MAP_STACK, op: trace.OpMap},
		"a file":        {protection: writable, ofFile: true, op: trace.OpMap},
		"a failure":     {protection: writable, fails: true, op: trace.OpAcquire, want: trace.FlagFailed},
		"no huge pages": {protection: writable, flags: unix.MAP_HUGETLB, fails: true, isIgnored: true},
	} {
		call := &Syscall{Values: &probes.Values{}, IsMemory: !c.ofFile}
		call.Values.Fields[2] = c.protection
		call.Values.Fields[3] = c.flags
		call.Values.Failed = c.fails
		var e trace.Event
		isEvent := decodeMmap(call, &e)
		if isEvent == c.isIgnored || isEvent && (e.Op != c.op || e.Flags != c.want) {
			t.Errorf("%s: it is an event: %t, with %+v", name, isEvent, e)
		}
	}
}
