package totals

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/meminfo"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/host/rdma"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// process is a program image that is running.
type process struct {
	proc.Identity
	id       trace.ID
	code     int64 // the size of its libraries when they were last looked at
	usesCUDA bool
	regions  map[uint64]rdma.Region // nil until the first listing
}

func (s *Session) findProcesses() record.Work {
	known := map[int]uint64{}
	for pid, p := range s.processes {
		known[pid] = p.Started
	}
	return func() func(time.Duration) {
		found, err := s.selector.Find(func(p proc.Identity) bool { return known[p.PID] == p.Started && known[p.PID] != 0 })
		oomKills := meminfo.OOMKills()
		return func(now time.Duration) {
			if err == nil {
				s.update(now, found, oomKills)
			}
		}
	}
}

func (s *Session) update(now time.Duration, found []proc.Identity, oomKills int64) {
	gone := maps.Clone(s.processes)
	for _, identity := range found {
		p, parent := s.processes[identity.PID], s.processes[identity.Parent]
		if p != nil && p.Started == identity.Started {
			if delete(gone, p.PID); p.Image == identity.Image || identity.Image == 0 {
				continue
			}
			s.end(p, trace.Exit{Time: now, Cause: trace.ExitByExec})
			parent = p
		} else if p != nil {
			delete(gone, p.PID)
			s.end(p, trace.Exit{Time: now, Cause: trace.ExitUnnoticed})
		}
		s.add(now, identity, parent)
	}
	s.endAll(now, slices.Collect(maps.Values(gone)), oomKills)
}

func (s *Session) add(now time.Duration, identity proc.Identity, parent *process) {
	task := proc.Task(identity.PID)
	if args := task.Arguments(); len(args) == 0 || args[0] == launch.Name || !s.selector.Allows(identity.PID) {
		return // it is in the middle of an exec, or has not become the job yet
	}
	described := record.Describe(task, identity.Name, 0)
	if described.PID, described.Time = uint32(identity.PID), now; parent != nil {
		described.Parent = parent.id
	}
	s.Write(&described)
	s.processes[identity.PID] = &process{Identity: identity, id: record.LastID(s.Ledger.Processes)}
}

func (s *Session) end(p *process, exit trace.Exit) {
	exit.Process = p.id
	s.Write(&exit)
	delete(s.processes, p.PID)
}

func (s *Session) size(p *process) int64 {
	return s.Ledger.Processes[p.id].Samples[trace.MetricAnonymous].Peak().Bytes
}

// endAll takes the kills that the kernel has counted meanwhile to have hit the largest of those that are gone.
func (s *Session) endAll(now time.Duration, gone []*process, oomKills int64) {
	slices.SortFunc(gone, func(a, b *process) int { return int(s.size(b) - s.size(a)) })
	for _, p := range gone {
		exit := trace.Exit{Time: now, Cause: trace.ExitUnnoticed}
		if exit.OutOfMemory = s.oomKills < oomKills; exit.OutOfMemory {
			s.oomKills++
		}
		s.end(p, exit)
	}
	// The count rises before its victim is gone, so it is forgotten only a while later.
	const longestDeath = 5 * time.Second
	if s.oomKills == oomKills {
		s.oomKillsSince = now
	} else if now-s.oomKillsSince > longestDeath {
		s.oomKills = oomKills
	}
}

// endWith ends the trace with the job's first process, the only one whose status is known.
func (s *Session) endWith(job *launch.Job) {
	const killed = 9
	now, first := s.now(), s.processes[job.PID()]
	if first != nil {
		status := job.WaitStatus()
		exit := trace.Exit{Time: now, WaitStatus: status, OutOfMemory: status == killed && meminfo.OOMKills() > s.oomKills}
		if s.end(first, exit); exit.OutOfMemory {
			s.oomKills++
		}
	}
	var gone []*process
	for _, p := range s.processes {
		if identity, err := proc.Identify(p.PID); err != nil || identity.Started != p.Started {
			gone = append(gone, p)
		} else {
			s.NoteGap(trace.Gap{Time: now, Process: p.id, Reason: "it was still running when the command ended, and tracing ended with that"})
		}
	}
	s.endAll(now, gone, meminfo.OOMKills())
}

func (s *Session) sampleTotals() record.Work {
	var subjects []meminfo.Subject
	code := map[*process]int64{}
	for _, p := range s.processes {
		subjects = append(subjects, meminfo.Subject{ID: p.id, Task: proc.Task(p.PID), WithMapped: true})
		if size, _ := s.Ledger.Processes[p.id].Samples.Latest(trace.MetricCodeFiles); size != p.code && !p.usesCUDA {
			code[p] = size
		}
	}
	began := s.now()
	return func() func(time.Duration) {
		records := s.totals.Take(began, subjects)
		var withCUDA []*process
		for p := range code {
			mappings, _ := proc.Task(p.PID).Code()
			if slices.ContainsFunc(mappings, func(m proc.Mapping) bool { return strings.Contains(m.Path, "/libcuda") }) {
				withCUDA = append(withCUDA, p)
			}
		}
		return func(now time.Duration) {
			s.WriteTotals(records)
			for p, size := range code {
				p.code = size
			}
			for _, p := range withCUDA {
				p.usesCUDA = true
				s.NoteGap(trace.Gap{Time: now, Process: p.id, Kind: trace.KindCUDADevice, Reason: "it uses CUDA, of which only nvidia-smi's total can be seen without probes"})
			}
		}
	}
}

func (s *Session) listRegions() record.Work {
	began, listed := s.now(), maps.Clone(s.processes)
	return func() func(time.Duration) {
		listing, err := rdma.List()
		return func(now time.Duration) {
			ids := map[int]trace.ID{}
			for pid, p := range listed {
				switch {
				case s.processes[pid] != p:
				case err != nil:
					s.NoteGap(trace.Gap{Time: now, Process: p.id, Kind: trace.KindMR, Reason: fmt.Sprintf("its regions could not be listed (%v)", err)})
				case !isExiting(p):
					ids[pid] = p.id
					s.updateRegions(began, p, listing.ByProcess[pid].Regions)
				}
			}
			if s.listed = true; err == nil {
				s.WriteListing(began, listing, ids)
			}
		}
	}
}

// isExiting tells a process whose regions the kernel is taking from one that has released them.
func isExiting(p *process) bool {
	_, err := proc.Task(p.PID).Status()
	return len(p.regions) > 0 && err != nil
}

// updateRegions records the difference between two listings. What came and went in between is not seen.
func (s *Session) updateRegions(at time.Duration, p *process, regions []rdma.Region) {
	op, before := trace.OpAcquire, p.regions
	if before == nil && s.Ledger.Header.Attached {
		op = trace.OpAdopt
	}
	write := func(op trace.Op, handle uint64, region rdma.Region) {
		e := s.RegionEvent(op, at, p.id, region)
		e.Handle, e.LKey, e.RKey = handle, region.Number, 0
		s.Write(e)
	}
	p.regions = map[uint64]rdma.Region{}
	for _, region := range regions {
		p.regions[uint64(s.DeviceID([]byte(region.Device)))<<32|uint64(region.Number)] = region
	}
	for _, handle := range slices.Sorted(maps.Keys(before)) {
		if p.regions[handle] != before[handle] {
			write(trace.OpRelease, handle, before[handle])
		}
	}
	for _, handle := range slices.Sorted(maps.Keys(p.regions)) {
		if p.regions[handle] != before[handle] {
			write(op, handle, p.regions[handle])
		}
	}
}
