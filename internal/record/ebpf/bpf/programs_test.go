package bpf

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/record/probes"
)

// Nothing here loads a program, so no privilege is needed.

func embeddedSpec(t *testing.T) *ebpf.CollectionSpec {
	t.Helper()
	spec, err := specFor(Size{Ring: 1 << 20}, true)
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

func TestTheProbeTableFitsThePrograms(t *testing.T) {
	if room := embeddedSpec(t).Maps[genMapRows].MaxEntries; len(probes.Table) > int(room) {
		t.Errorf("the table has %d rows; enlarge the map of %d in bpf/state.h", len(probes.Table), room)
	}
	for _, probe := range probes.Table {
		for _, source := range probe.Sources() {
			if len(source.Loads) > len(genSource{}.Offsets) {
				t.Errorf("%s has more loads than MAX_HOPS in bpf/records.h", probe.Symbol)
			}
		}
	}
}

func TestARowAsTheProgramsReadIt(t *testing.T) {
	specOfSymbol := func(symbol string) genProbeSpec {
		row := slices.IndexFunc(probes.Table, func(p probes.Probe) bool { return p.Symbol == symbol })
		return specOf(&probes.Table[row])
	}
	const blobBit = 1 << 12
	register := specOfSymbol("ibv_reg_mr")
	free := specOfSymbol("free")
	for _, c := range []struct {
		name      string
		got, want any
	}{
		{"mr->lkey", register.Fields[probes.LKey], genSource{Base: 7, Hops: 1, Width: 4, Offsets: [3]int16{36}}},
		{"pd->context->device->name", register.Blob, genSource{Hops: 3, Width: 8, Offsets: [3]int16{0, 0, 24}}},
		{"read at return", register.ReadAtReturn, uint16(1<<probes.Handle | 1<<probes.LKey | 1<<probes.RKey)},
		{"the blob is read at entry", register.ReadAtEntry&blobBit != 0, true},
		{"its traits", [3]uint8{register.WantsStack, register.IsOpaque, register.IsAllocator}, [3]uint8{1, 0, 0}},
		{"free's traits", [3]uint8{free.WantsStack, free.IsOpaque, free.IsAllocator}, [3]uint8{0, 1, 1}},
		{"free's result", free.Result, genResultStyleRESULT_VOID},
		{"a handle by value", specOfSymbol("cuIpcOpenMemHandle").Blob, genSource{Base: 6, Hops: 1, Width: 8}},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %+v, want %+v", c.name, c.got, c.want)
		}
	}
}

func TestARefusalIsExplained(t *testing.T) {
	const tooOld, noPrivilege = "kernel 4.18 is too old", "real root"
	for _, c := range []struct {
		err  error
		want string
	}{
		{fmt.Errorf("map ring: %w", ebpf.ErrNotSupported), tooOld},
		{unix.ENOSYS, tooOld},
		{unix.EINVAL, tooOld},
		{&ebpf.VerifierError{Cause: unix.EACCES, Log: []string{"R1 invalid mem access"}}, tooOld},
		{&ebpf.VerifierError{Cause: unix.EPERM}, noPrivilege},
		{fmt.Errorf("map create: %w", unix.EPERM), noPrivilege},
		{unix.ENOMEM, "loading the BPF programs"},
	} {
		got := explainRefusal(c.err, "4.18")
		isRight := strings.Contains(got.Error(), c.want) && errors.Is(got, ErrNoPrivilege) == (c.want == noPrivilege)
		if !isRight || !errors.Is(got, c.err) {
			t.Errorf("%v: got %q", c.err, got)
		}
	}
}

type fakeLink struct {
	link.Link
	onClose func()
}

func (l fakeLink) Close() error {
	l.onClose()
	return nil
}

func TestEveryProbeIsRemovedThoughOnePanics(t *testing.T) {
	for name, remove := range map[string]func(*Programs, Probes){
		"Remove": (*Programs).Remove, "RemoveSoon": (*Programs).RemoveSoon, "RemoveNow": (*Programs).RemoveNow,
	} {
		var closed atomic.Int64
		links := slices.Repeat([]link.Link{fakeLink{onClose: func() { closed.Add(1) }}}, 300)
		links[3] = fakeLink{onClose: func() { panic("planted") }}
		p := &Programs{}
		remove(p, Probes{multi: links, single: links})
		err := p.Close()
		if closed.Load() != 2*299 || p.Backlog() != 0 || err == nil || !strings.Contains(err.Error(), "planted") {
			t.Errorf("%s: closed %d, with %d left, and got %v", name, closed.Load(), p.Backlog(), err)
		}
	}
}

func TestNoProbeIsRemovedInTurnWhileOthersArePlaced(t *testing.T) {
	var p Programs
	var isPlacing atomic.Bool
	isPlacing.Store(true)
	resume := p.remover.pause()
	p.Remove(Probes{single: slices.Repeat([]link.Link{fakeLink{onClose: func() {
		if isPlacing.Load() {
			t.Error("a probe was removed out of turn")
		}
	}}}, 20)})
	if backlog := p.Backlog(); backlog != 20 {
		t.Errorf("the backlog is %d", backlog)
	}
	isPlacing.Store(false)
	resume()
	if err := p.Close(); err != nil {
		t.Error(err)
	}
}
