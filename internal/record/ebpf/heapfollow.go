package ebpf

import (
	"fmt"
	"hash/maphash"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/survivors"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// What stays in a sample is written once there is a reason to believe it, and again when that changes.

const (
	mostFollowed = 8 // samples of a process

	// A sample that has seen this much of the job's work speaks for itself. The blocks of a
	// shorter one must keep their contents over some reads, of so many bytes each.
	longWork    = time.Second
	leastReads  = 5
	printLength = 64

	// The wait for a sample's next read, or its next record while it lasts, is one part in so many of its age.
	waitPart = 4
)

// followedSample is one that has ended.
type followedSample struct {
	record    trace.MallocSample
	stayed    []survivors.Stayed
	witnesses survivors.Cohort

	readsLeft int // before it is first written
	nextRead  time.Duration
	isWritten bool
}

// describe returns a sample's record as it stands, less what stayed.
func (s *heapSampler) describe(p *process, sample *heapSample) trace.MallocSample {
	book := s.recorder.Ledger
	gains := finders(book.Processes[p.ID], sample.from-sample.growth.span, sample.otherAllocator)
	return trace.MallocSample{
		Process: p.ID, From: sample.from, To: sample.clock.Last(), Calls: sample.clock.Calls(),
		Work:           sample.clock.Work(),
		LeastWork:      sample.clock.LeastWork(max(cpuWaitOf(p.PID)-sample.waitedBefore, 0)),
		SawFinders:     sawFinders(book, gains, sample.blocks.Stacks()),
		OtherAllocator: sample.otherAllocator,
	}
}

// writeSoFar writes a sample that is being taken, if that is due.
func (s *heapSampler) writeSoFar(p *process, now time.Duration) {
	sample := p.heap.sample
	if sample.clock.Work() < longWork || now-sample.written < (now-sample.from)/waitPart {
		return
	}
	sample.written = now
	soFar := s.describe(p, sample)
	if soFar.LeastWork < longWork {
		return
	}
	soFar.Checked = now
	soFar.Stayed = p.heap.follower.Remaining(sample.blocks.Stayed(soFar.Work))
	s.recorder.Write(&soFar)
}

// follow takes a sample that has just ended.
func (s *heapSampler) follow(p *process, sample *heapSample, now time.Duration) {
	f := &followedSample{record: s.describe(p, sample)}
	f.stayed = sample.blocks.Stayed(f.record.Work)
	f.witnesses = p.heap.follower.Follow(f.stayed)
	for i := range f.stayed {
		f.stayed[i].Blocks = nil
	}
	if f.isShort() {
		f.readsLeft = leastReads
	}
	if len(p.heap.followed) == mostFollowed {
		p.heap.follower.Forget(p.heap.followed[0].witnesses)
		p.heap.followed = slices.Delete(p.heap.followed, 0, 1)
	}
	p.heap.followed = append(p.heap.followed, f)
	s.revise(p, now)
}

func (f *followedSample) isShort() bool { return f.record.LeastWork < longWork }

// revise writes those of a process's samples of which there is news.
func (s *heapSampler) revise(p *process, now time.Duration) {
	for _, f := range p.heap.followed {
		p.heap.follower.Review(f.witnesses)
	}
	for _, f := range p.heap.followed {
		remaining := p.heap.follower.Remaining(f.stayed)
		hasNews := !f.isWritten || len(remaining) != len(f.record.Stayed)
		f.record.Stayed = remaining
		if hasNews && f.readsLeft == 0 {
			f.record.Checked = now
			f.isWritten = true
			s.recorder.Write(new(f.record))
		}
	}
}

// explains reports whether what stayed in a sample is about what a heap gains in as much time.
func (f *followedSample) explains(growth heapGrowth) bool {
	const tolerance = 3
	var stayed trace.Amount
	for _, s := range f.record.Stayed {
		stayed = stayed.Plus(s.Amount)
	}
	least := growth.rate * f.record.LeastWork.Seconds() / tolerance
	most := growth.rate*f.record.Work.Seconds()*tolerance + minGrowth
	return f.record.SawFinders && stayed.Count > 1 && least <= float64(stayed.Bytes) && float64(stayed.Bytes) <= most
}

// witnessRead is one look at a witness.
type witnessRead struct {
	*survivors.Witness
	thread   proc.Task
	print    uint64
	isMapped bool
}

// followTask reads the witnesses of short samples. Reading can block, as on memory that is swapped out.
func (s *heapSampler) followTask() *record.Task {
	seed := maphash.MakeSeed()
	const interval = record.SampleInterval * 3 / 4
	return &record.Task{Interval: interval, RestFactor: 20, Prepare: func() record.Work {
		samples, reads := s.dueReads(s.recorder.Now())
		if len(samples) == 0 {
			return nil
		}
		return func() record.Apply {
			for i := range reads {
				reads[i].read(seed)
			}
			return func() { s.applyReads(samples, reads) }
		}
	}}
}

func (s *heapSampler) dueReads(now time.Duration) (samples map[*process][]*followedSample, reads []witnessRead) {
	samples = map[*process][]*followedSample{}
	for p := range s.processes.all() {
		for _, f := range p.heap.followed {
			if !f.isShort() || f.readsLeft == 0 && now < f.nextRead {
				continue
			}
			f.nextRead = now + (now-f.record.To)/waitPart
			samples[p] = append(samples[p], f)
			for _, stayed := range f.record.Stayed {
				for _, w := range f.witnesses[stayed.Stack] {
					reads = append(reads, witnessRead{Witness: w, thread: p.Thread})
				}
			}
		}
	}
	return samples, reads
}

// read keeps only a hash of the bytes. Unlike /proc/PID/mem, the call never reads a device's memory.
func (r *witnessRead) read(seed maphash.Seed) {
	var first [printLength]byte
	length := int(min(max(r.Length, 1), printLength))
	local := []unix.Iovec{{Base: &first[0], Len: uint64(length)}}
	remote := []unix.RemoteIovec{{Base: uintptr(r.Address), Len: length}}
	_, err := unix.ProcessVMReadv(int(r.thread), local, remote, 0)
	r.isMapped = err == nil
	r.print = maphash.Bytes(seed, first[:])
}

func (s *heapSampler) applyReads(samples map[*process][]*followedSample, reads []witnessRead) {
	for _, r := range reads {
		if r.isMapped {
			r.Read(r.print)
		} else {
			r.Unmapped()
		}
	}
	for p, read := range samples {
		for _, f := range read {
			f.readsLeft = max(f.readsLeft-1, 0)
		}
		if s.processes.has(p) {
			s.revise(p, s.recorder.Now())
		}
	}
}

// cpuWaitOf returns how long a process's threads have waited for a CPU in all, or 0 if the kernel does not say.
func cpuWaitOf(pid int) (total time.Duration) {
	for _, thread := range proc.LiveTasks(pid) {
		figures, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/schedstat", pid, thread))
		var ran, waited int64
		_, _ = fmt.Sscan(string(figures), &ran, &waited)
		total += time.Duration(waited)
	}
	return total
}
