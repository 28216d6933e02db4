package probes

import (
	"slices"
	"syscall"
	"testing"

	"github.com/mrtrace/mrtrace/internal/trace"
)

type read = [FieldCount]uint64

func rowOf(symbol string) *Probe {
	return &Table[slices.IndexFunc(Table, func(p Probe) bool { return p.Symbol == symbol })]
}

func decode(symbol string, v Values) (e trace.Event, device string) {
	rowOf(symbol).Decode(&e, &v)
	return e, string(v.Device)
}

// The numbers are those of verbs.h, mlx5dv.h and cuda.h.
func TestDecode(t *testing.T) {
	const noMemory = int32(syscall.ENOMEM)
	for _, c := range []struct {
		name, symbol string
		values       Values
		want         trace.Event // less its Op and Kind, where those are the row's
		device       string
	}{
		{
			"paging on demand", "ibv_reg_mr",
			Values{Fields: read{Handle: 1, Length: 9, Access: 0x41}, Blob: [64]byte{'r', 'x', 'e', '0', 0, 'x'}},
			trace.Event{Handle: 1, Length: 9, Access: 0x41, Flags: trace.FlagOnDemand}, "rxe0",
		},
		{
			"a status that is an errno", "ibv_dereg_mr", Values{Failed: true, Result: 16, Errno: noMemory},
			trace.Event{Flags: trace.FlagFailed, Error: 16}, "",
		},
		{
			"a status of -1", "ibv_close_device", Values{Failed: true, Result: 1<<32 - 1, Errno: noMemory},
			trace.Event{Flags: trace.FlagFailed, Error: noMemory}, "",
		},
		{
			"rights that are not to change", "ibv_rereg_mr", Values{Fields: read{Mask: 1, Access: 0x40}},
			trace.Event{Flags: trace.FlagNewRange}, "",
		},
		{
			"members outside the mask", "ibv_reg_mr_ex",
			Values{Fields: read{Mask: 1 | 4, Extra: 7, Address: 8, Descriptor: 5, Offset: 6}},
			trace.Event{Address: 7, Descriptor: 5, Flags: trace.FlagDMABuf}, "",
		},
		{
			"a dma-buf", "mlx5dv_devx_umem_reg_ex", Values{Fields: read{Mask: 1, Address: 8, Descriptor: 5}},
			trace.Event{Offset: 8, Descriptor: 5, Flags: trace.FlagDMABuf | trace.FlagUnlisted}, "",
		},
		{
			"on a GPU", "cuMemCreate", Values{Fields: read{Mask: 1, Extra: 3}},
			trace.Event{Flags: trace.FlagOutlivesContext}, "gpu3",
		},
		{
			"a count and a size", "calloc", Values{Fields: read{Handle: 1, Extra: 3, Length: 5}},
			trace.Event{Handle: 1, Length: 15}, "",
		},
		{
			"to nothing", "realloc", Values{Fields: read{Offset: 4, oldSizeWord: 33}, Failed: true, UnreadableField: true},
			trace.Event{Op: trace.OpRelease, Handle: 4}, "",
		},
	} {
		want := c.want
		want.Kind = rowOf(c.symbol).Kind
		if want.Op == 0 {
			want.Op = rowOf(c.symbol).Op
		}
		if got, device := decode(c.symbol, c.values); got != want || device != c.device {
			t.Errorf("%s, %s:\n got %+v on %q\nwant %+v on %q", c.symbol, c.name, got, device, want, c.device)
		}
	}
}

func TestAnExportAndItsImportHaveOneToken(t *testing.T) {
	token := func(symbol string, descriptor, file uint64) uint64 {
		e, _ := decode(symbol, Values{Fields: read{Mask: 1, Descriptor: descriptor}, File: file})
		return e.Token
	}
	exported := token("cuMemExportToShareableHandle", 5, 0xffff1000)
	if token("cuMemImportFromShareableHandle", 9, 0xffff1000) != exported {
		t.Error("two descriptors of one file differ")
	}
	if token("cuMemImportFromShareableHandle", 5, 0xffff2000) == exported {
		t.Error("two files are the same")
	}
}

func TestOnlyCallsThatCanBeBlamedTakeAStack(t *testing.T) {
	for symbol, want := range map[string]bool{
		"ibv_reg_mr": true, "realloc": true, "cuMemFree_v2": true, "cuIpcCloseMemHandle": true,
		"ibv_dereg_mr": false, "gdr_unpin_buffer": false, "free": false,
	} {
		if got := rowOf(symbol).WantsStack(); got != want {
			t.Errorf("%s: got %v", symbol, got)
		}
	}
}
