package preload

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/code"
	"github.com/mrtrace/mrtrace/internal/record/totals"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// story tells the records that concern the source, as in "2 +16" for an acquire at 16 in process 2.
func story(records []trace.Record) (lines []string) {
	for _, next := range records {
		switch r := next.(type) {
		case *trace.Preloaded:
			lines = append(lines, fmt.Sprint(r.Process, " greets"))
		case *trace.Event:
			sign := map[trace.Op]string{trace.OpAcquire: " +", trace.OpRelease: " -"}[r.Op]
			lines = append(lines, fmt.Sprint(r.Process, sign, r.Handle))
		case *trace.Loss:
			lines = append(lines, fmt.Sprint(r.Process, " lost ", r.Samples))
		case *trace.Gap:
			lines = append(lines, fmt.Sprint(r.Process, " gap ", r.HidesReleases))
		case *trace.Exit:
			lines = append(lines, fmt.Sprint(r.Process, " ends"))
		}
	}
	return lines
}

func wantStory(t *testing.T, r *recording, want string) {
	t.Helper()
	if got := strings.Join(story(r.finish()), ", "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestSamplesGoToTheirOwnProgramThoughTheTrackerIsAhead(t *testing.T) {
	r := newRecording(t)
	first := r.enter()
	r.greet().allocate(10, 8, 100)
	firstExec := r.Recorder.Now()
	secondExec := r.Recorder.Now() // of a program that lacks the library
	r.greet().allocate(30, 8, 100)

	r.end(first, firstExec)
	r.end(r.enter(), secondExec)
	r.enter()
	r.flush()
	wantStory(t, r, "1 greets, 1 +10, 1 ends, 2 ends, 3 greets, 3 +30, 3 ends")
}

func TestABlockOfAProgramsFirstProbedCallGetsThatCallsStack(t *testing.T) {
	r := newRecording(t)
	p := r.enter()
	outer := r.Stacks.Intern(code.Stack{Callers: []uint64{500}}, nil, p.Thread)
	started := r.Recorder.Now()
	w := r.greet()
	slot := w.allocate(10, 8, 100, trampolineAlignment)
	w.samples[slot].stackEnd = uint8(slices.Index(stackEnds[:], trace.StackUnknownCode))
	returned := r.Recorder.Now()
	r.source.hasConnection.Store(false) // as if the socket's watcher had not run yet
	r.Processes.AnnounceCall(p, &trace.Event{Time: returned, Duration: returned - started, Stack: outer})
	r.flush()

	book := r.Recorder.Ledger
	stack := book.Stacks[book.Processes[p.ID].Accounts[trace.KindHeap].Sites()[0].Stack]
	if last := book.Locations[stack.Locations[len(stack.Locations)-1]]; last.Address != 500 || stack.End != trace.StackWhole {
		t.Errorf("the stack ends at %+v, because %q", last, stack.End.Reason())
	}
	r.finish()
}

func TestAPollerLearnsOfAProgramWhenItGreets(t *testing.T) {
	tracker := totals.New()
	r := newRecordingWith(t, tracker)
	r.follow(tracker)
	r.greet().allocate(10, 8, 100)
	r.flush()
	second := r.greet() // but it still has the first memory, so this is no exec
	second.allocate(20, 8, 100)
	r.flush()
	if second.header.closed == 0 {
		t.Error("the second memory was not refused")
	}
	wantStory(t, r, "1 greets, 1 +10, 1 ends")
}

func TestAProcessThatIsNotTracedIsToldToOnlyForward(t *testing.T) {
	r := newRecording(t)
	r.Processes.Add(&record.Process{PID: -1}, trace.Process{})
	w := r.greet()
	r.flush()
	if w.header.closed == 0 {
		t.Error("its memory is not closed")
	}
	wantStory(t, r, "1 ends")
}

func TestLossesAreCountedOnce(t *testing.T) {
	r := newRecording(t)
	r.enter()
	w := r.greet()
	for _, lost := range []uint64{3, 3, 1, 10} {
		w.header.lostBirths = lost
		r.flush()
	}
	w.header.confined = 1
	r.flush()
	wantStory(t, r, "1 greets, 1 lost 3, 1 lost 7, 1 gap false, 1 ends")
}

func TestCorruptMemoryEndsOnlyItsOwnSampling(t *testing.T) {
	r := newRecording(t)
	first := r.enter()
	w := r.greet()
	slot := w.allocate(10, 8, 100)
	w.samples[w.allocate(20, 8, 100)].firstChunk = math.MaxUint16
	r.flush()
	w.free(slot)
	r.flush()
	if w.header.closed == 0 {
		t.Error("its memory is not closed")
	}
	r.end(first, r.Recorder.Now())
	r.enter()
	r.greet().allocate(30, 8, 100)
	wantStory(t, r, "1 greets, 1 +10, 1 gap true, 1 ends, 2 greets, 2 +30, 2 ends")
}

func TestAClockOfAnotherNamespaceIsSetToTheTraces(t *testing.T) {
	const offset = uint64(1000 * time.Hour)
	r := newRecording(t)
	r.enter()
	w := r.greet()
	w.header.started += offset
	w.header.latest += offset
	w.allocate(10, 8, 100)
	r.CatchUp()
	r.source.pass()
	r.flush()
	if account := r.Recorder.Ledger.Processes[1].Accounts[trace.KindHeap]; account == nil || account.Live.Count != 1 {
		t.Errorf("the heap is %+v", account)
	}
	if now := r.Recorder.Ledger.Now; now > r.Recorder.Now() {
		t.Errorf("the trace has got to %v", now)
	}
	r.finish()
}

func TestTheIntervalFollowsTheRateOfStacks(t *testing.T) {
	const ms = time.Millisecond
	got := []time.Duration{
		nextInterval(10*ms, 10*ms, 0),
		nextInterval(longestInterval, longestInterval, 1),
		nextInterval(longestInterval, 80*ms, 4*wantedChunks),
		nextInterval(10*ms, 10*ms, chunkCount),
	}
	if want := []time.Duration{20 * ms, longestInterval, 20 * ms, shortestInterval}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// The input is a script of four bytes a step, in which a process behaves, writes anywhere, and is read.
func FuzzSharedMemory(f *testing.F) {
	const allocate, free, read, inHeader, inBitmap, inSample, inChunk, inNote, opCount = 0, 1, 2, 3, 4, 5, 6, 7, 8
	f.Add([]byte{allocate, 1, 40, 0, allocate, 2, 1, 0, read, 0, 0, 0, free, 0, 0, 0, allocate, 2, 200, 0})
	f.Add([]byte{allocate, 1, 40, 0, inChunk, 0, 3, 255, inSample, 0, 52, 255})
	f.Add([]byte{allocate, 1, 1, 0, read, 0, 0, 0, inSample, 0, 16, 9, free, 0, 0, 0, inBitmap, 0, 0, 255})
	f.Add([]byte{inHeader, 0, 23, 128, inHeader, 0, 47, 255, inHeader, 0, 55, 255, allocate, 1, 1, 0})
	f.Add([]byte{allocate, 1, 1, 0, inSample, 0, 7, 255, inSample, 0, 15, 127, inSample, 0, 47, 255})
	f.Add([]byte{allocate, 1, 1, 0, inSample, 0, 44, 2, inNote, 1, 0, 1, inNote, 1, 23, 127})
	f.Fuzz(func(t *testing.T, script []byte) {
		tracker := totals.New()
		r := newRecordingWith(t, tracker)
		r.follow(tracker)
		w := r.greet()
		poke := func(start unsafe.Pointer, offset int, value byte) { *(*byte)(unsafe.Add(start, offset)) = value }
		for step := range slices.Chunk(script[:min(len(script)&^3, 1024)], 4) {
			index := int(step[1])
			offset := int(step[2])
			switch step[0] % opCount {
			case allocate:
				w.allocate(uint64(index+1), uint64(step[3]), make([]uint64, offset+1)...)
			case free:
				w.free(int32(index))
			case read:
				r.flush()
			case inHeader:
				poke(unsafe.Pointer(&w.header), offset, step[3])
			case inBitmap:
				poke(unsafe.Pointer(&w.changed), offset, step[3])
			case inSample:
				poke(unsafe.Pointer(&w.samples[index]), offset, step[3])
			case inNote:
				poke(unsafe.Pointer(&w.notes[index]), offset, step[3])
			case inChunk:
				poke(unsafe.Pointer(&w.chunks[index]), offset, step[3])
			}
		}
		r.flush()
		checkEvents(t, r.finish(), r.Recorder.Now())
	})
}

// checkEvents wants each block released at most once, and the times in order and within the recording.
func checkEvents(t *testing.T, records []trace.Record, end time.Duration) {
	t.Helper()
	isLive := map[uint64]bool{}
	var latest time.Duration
	for _, next := range records {
		e, isEvent := next.(*trace.Event)
		if !isEvent {
			continue
		}
		isBirth := e.Op == trace.OpAcquire
		if isLive[e.Handle] == isBirth || isBirth && e.Weight == 0 || e.Time < latest || e.Time > end {
			t.Fatalf("%+v comes after %v", e, latest)
		}
		isLive[e.Handle] = isBirth
		latest = e.Time
	}
}
