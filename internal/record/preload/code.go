package preload

import (
	"errors"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/code"
)

// maxCodeMappings bounds the files that one process can have the tracer open.
const maxCodeMappings = 4096

// codeFinder keeps a process's Space, where the tracker does not. The methods of nil do nothing.
type codeFinder struct {
	modules *code.Modules
	owner   *launch.User // with whose rights files are opened

	known   map[proc.Mapping]bool
	isFresh bool // the mappings were read in this pass
}

// forgetMappings starts a pass.
func (f *codeFinder) forgetMappings() {
	if f != nil {
		f.isFresh = false
	}
}

// catchUp enters the files that a stream's stacks pass through, up to a version.
func (f *codeFinder) catchUp(s *stream, _ uint32) {
	if f == nil || f.isFresh {
		return
	}
	f.isFresh = true
	p := s.process
	mappings, err := mappingsOf(p.PID, func(permissions string) bool { return permissions[2] == 'x' })
	if err != nil {
		return
	}
	known := map[proc.Mapping]bool{}
	for _, mapping := range mappings[:min(len(mappings), maxCodeMappings)] {
		known[mapping] = true
		if f.known[mapping] {
			continue
		}
		if p.Space.Overlaps(mapping) {
			s.beforeCodeGoes()
		}
		p.Space.Map(f.open(p, mapping), mapping.Start, mapping.End, mapping.Offset)
	}
	f.known = known
}

// open returns nil for a mapping that is no module, or that the job's user can't read.
func (f *codeFinder) open(p *record.Process, mapping proc.Mapping) (m *code.Module) {
	_ = f.owner.Act(func() (err error) {
		m, err = f.modules.Open(p.Thread, mapping)
		return err
	})
	return m
}

// mappingsOf also serves a process whose first thread has ended.
func mappingsOf(pid int, wanted func(permissions string) bool) ([]proc.Mapping, error) {
	mappings, err := proc.Task(pid).Mappings(wanted)
	if errors.Is(err, proc.ErrGone) {
		if threads := proc.LiveTasks(pid); len(threads) > 0 {
			return threads[0].Mappings(wanted)
		}
	}
	return mappings, err
}

// closeIdleModules closes the files that no process maps, as a tracker that follows code does.
func closeIdleModules(session *record.Session) {
	inUse := map[*code.Module]bool{}
	for p := range session.Processes.All() {
		for _, segment := range p.Space {
			inUse[segment.Module] = true
		}
	}
	session.Modules.CloseIdle(inUse, session.Stacks.Release)
}
