package preload

import (
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/record/probes"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// This file records which of a process's calls the library can see.

// blindSpots has a gap for each value of enum blind_spot.
var blindSpots = map[uint32]trace.Gap{
	blindToLoads: {
		Reason: "it has its own __gmon_start__, as with -pg, so the calls of files that it loaded later went unseen",
	},
	blindToSlot: {
		Reason:        "one of its files calls a watched function in a way that the preloaded library can't redirect",
		HidesReleases: true,
	},
	blindToLookup: {
		Reason:        "a file looked a watched function up in its own scope, where the library can't follow",
		HidesReleases: true,
	},
	blindToNamespace: {
		Reason: "it loaded files with dlmopen, and the preloaded library can't see their calls",
	},
	blindToEntry: {
		Kind:          trace.KindCUDADevice,
		Reason:        "cuGetProcAddress gave it a form of a watched function that mrtrace does not know",
		HidesReleases: true,
	},
}

func (w *callWriter) noteBlindSpots() {
	news := atomic.LoadUint32(&w.memory.header.blindSpots) &^ w.blindSpots
	if news == 0 {
		return
	}
	w.blindSpots |= news
	for spot, gap := range blindSpots {
		if news&spot != 0 {
			w.recorder.NoteGap(w.process.ID, gap)
		}
	}
}

// noteEnd is for when no more calls will come. The writer may be nil.
func (w *callWriter) noteEnd(why string) {
	if w == nil {
		return
	}
	reason := why + ", so its calls were not recorded from then on"
	for _, kind := range []trace.Kind{0, trace.KindHost} {
		w.recorder.NoteGap(w.process.ID, trace.Gap{Kind: kind, Reason: reason, HidesReleases: true})
	}
}

// lookForLibraries finds those that a process has loaded and may never call.
func (s *Source) lookForLibraries(p *record.Process) record.Work {
	task := p.Thread
	return func() record.Apply {
		mappings, _ := task.Code()
		mappings = slices.DeleteFunc(mappings, func(m proc.Mapping) bool { return !isWatchedLibrary(m.Path) })
		if len(mappings) == 0 {
			return nil
		}
		return func() {
			if stream := s.streams[p]; stream != nil && stream.calls != nil {
				for _, mapping := range mappings {
					stream.calls.writeLibrary(s.files.open(task, mapping))
				}
			}
		}
	}
}

func isWatchedLibrary(path string) bool {
	name, _, _ := strings.Cut(filepath.Base(path), ".")
	return slices.ContainsFunc(probes.Table, func(row probes.Probe) bool { return !row.Sampled && row.Library == name })
}

// writeLibrary records which kinds the process can use through a module, which may be nil.
func (w *callWriter) writeLibrary(m *code.Module) {
	if m == nil || m.File == nil || w.libraries[m] {
		return
	}
	w.libraries[m] = true
	for _, kind := range w.code.files.kindsOf(m) {
		module := w.stacks.ModuleID(m)
		library := &trace.Library{Time: w.recorder.Now(), Process: w.process.ID, Module: module, Kind: kind}
		w.recorder.Write(library)
		if kind == trace.KindCUDADevice {
			w.process.UsesCUDA = true
		}
	}
}

func (f *files) kindsOf(m *code.Module) []trace.Kind {
	kinds, isKnown := f.kinds[m]
	if !isKnown {
		matches, _ := probes.Resolve(m.ELF)
		kinds = probes.KindsOf(matches)
		f.kinds[m] = kinds
	}
	return kinds
}
