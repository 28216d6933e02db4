package record

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// hangingFile is a file whose writes wait while the test has the lock.
type hangingFile struct {
	*outfile.File
	hang sync.Mutex
}

func (f *hangingFile) Write(data []byte) (int, error) {
	f.hang.Lock()
	defer f.hang.Unlock()
	return f.File.Write(data)
}

// simulation records a job whose time passes as fast as the test likes.
type simulation struct {
	*Recorder
	t        testing.TB
	file     *hangingFile
	warnings []string
	random   *rand.Rand
	now      time.Duration
	solver   trace.ID
}

const (
	leakingSite, healthySite = 1, 2
	regionSize               = 1 << 20
)

func simulate(t testing.TB, maxSize int64) *simulation {
	file, err := outfile.Prepare(filepath.Join(t.TempDir(), "job.mrt"), "", outfile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	s := &simulation{t: t, file: &hangingFile{File: file}, random: rand.New(rand.NewPCG(1, 2))}
	warn := func(message string) { s.warnings = append(s.warnings, message) }
	options := Options{Output: file, MaxSize: maxSize, Warn: warn}
	s.Recorder, err = newRecorder(options, s.file, trace.Header{Probed: trace.Kinds()})
	if err != nil {
		t.Fatal(err)
	}
	for i, function := range []string{"leaks", "is_healthy"} {
		s.Write(&trace.Location{Address: uint64(i)})
		s.Write(&trace.Symbol{Location: trace.ID(i + 1), Lines: []trace.Line{{Function: function}}})
		s.Write(&trace.Stack{Locations: []trace.ID{trace.ID(i + 1)}})
	}
	s.solver = s.start("solver", 0)
	return s
}

func (s *simulation) start(command string, parent trace.ID) trace.ID {
	pid := uint32(100 + len(s.Ledger.Processes))
	return s.Define(&trace.Process{Time: s.now, PID: pid, Command: command, Parent: parent, Forked: parent != 0})
}

// register makes a region, and at the healthy site releases it too.
func (s *simulation) register(process, site trace.ID) {
	s.now += time.Duration(s.random.IntN(1000))
	e := trace.Event{
		Time: s.now, Process: process, Kind: trace.KindMR, Op: trace.OpAcquire, Stack: site,
		Handle: s.random.Uint64(), Address: s.random.Uint64() >> 20 &^ 0xfff, Length: regionSize,
	}
	s.Write(&e)
	if site == healthySite {
		e.Op = trace.OpRelease
		s.Write(&e)
	}
}

func (s *simulation) flush() { s.Recorder.flush(&trace.Clock{Time: s.now}) }

func (s *simulation) settle() (size int64) {
	s.flush()
	s.log.spool.Drain(time.Hour)
	info, err := os.Stat(s.file.Path)
	if err != nil {
		s.t.Fatal(err)
	}
	return info.Size()
}

func (s *simulation) end() {
	s.Recorder.flush(&trace.Clock{Time: s.now, Final: true})
	s.log.spool.Drain(time.Hour)
	s.close(true)
}

func (s *simulation) report() *analyzer.Report {
	contents, err := os.ReadFile(s.file.Path)
	a := analyzer.New(analyzer.Options{})
	if err != nil || a.Add("the trace", bytes.NewReader(contents)) != nil {
		s.t.Fatal("the trace does not open")
	}
	return a.Report()
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMaxSizeBoundsAWeekOfCallsAndProcesses(t *testing.T) {
	if testing.Short() {
		t.Skip("it simulates 30,000 processes")
	}
	const (
		limit          = 256 << 10
		step           = 10 * time.Minute
		steps          = 7 * 24 * 6
		stepsPerLeak   = 2
		helpersPerStep = 30
	)
	s := simulate(t, limit)
	var largest, heapOnDayTwo int64
	var odd, late trace.ID
	for i := range steps {
		s.now = time.Duration(i) * step
		if i%stepsPerLeak == 0 {
			s.register(s.solver, leakingSite)
		}
		for range 100 {
			s.register(s.solver, healthySite)
		}
		for range helpersPerStep {
			helper := s.start("helper", s.solver)
			s.register(helper, healthySite)
			if i == steps/2 && odd == 0 {
				odd = helper
				s.register(helper, leakingSite)
			}
			s.Write(&trace.Exit{Time: s.now, Process: helper})
		}
		switch {
		case i == 2*steps/7:
			heapOnDayTwo = liveHeap()
		case i == 5*steps/7:
			late = s.start("late", s.solver)
		case late != 0:
			s.register(late, healthySite)
		}
		largest = max(largest, s.settle())
	}
	if growth := liveHeap() - heapOnDayTwo; growth > 8<<20 {
		t.Errorf("the heap grew by %d bytes in five days", growth)
	}
	s.end()
	if largest > limit || len(s.warnings) > 0 {
		t.Errorf("the trace reached %d bytes, with the warnings %q", largest, s.warnings)
	}

	r := s.report()
	if u := r.Processes[0].Kinds["mr"]; u.Live != steps/stepsPerLeak || u.Released != steps*100 {
		t.Errorf("the solver has %+v", u)
	}
	f := r.Findings[0]
	if f.Verdict != analyzer.Leak || f.Count != steps/stepsPerLeak || f.Stack[0].Function != "leaks" {
		t.Errorf("got %+v", f)
	}
	var helpers, oddOnes, lateCalls int64
	for _, p := range r.Processes {
		if u := p.Kinds["mr"]; p.Command == "helper" {
			helpers++
			oddOnes += u.Live
		} else if p.Command == "late" {
			lateCalls = u.Acquired
		}
	}
	if oddOnes != 1 || lateCalls != steps-5*steps/7-1 {
		t.Errorf("%d helpers kept a region, and the late process made %d", oddOnes, lateCalls)
	}
	note := fmt.Sprint("leave out ", steps*helpersPerStep-helpers, " more")
	if !strings.Contains(strings.ReplaceAll(fmt.Sprint(r.Warnings), ",", ""), note) {
		t.Errorf("missing %q in %q", note, r.Warnings)
	}

	// The history is as sharp as a 32nd of its age.
	contents, _ := os.ReadFile(s.file.Path)
	reader, _ := trace.NewReader(bytes.NewReader(contents))
	var history []trace.Bucket
	for record, err := reader.Next(); err == nil; record, err = reader.Next() {
		if site, ok := record.(*trace.SiteTotals); ok && site.Process == s.solver && site.Stack == leakingSite {
			history = site.History
		}
	}
	if len(history) < 32 || history[0].From > time.Second {
		t.Errorf("the leak's history is %+v", history)
	}
	for _, bucket := range history {
		if want := int64(bucket.To/(stepsPerLeak*step)) + 1; bucket.Last.Count != want {
			t.Errorf("at %s there were %d regions, and the history has %d", bucket.To, want, bucket.Last.Count)
		}
	}
}

func TestAPoolDoesNotStandForALeakOfItsSize(t *testing.T) {
	const regions, step = 60, 100 * time.Millisecond
	s := simulate(t, 0)
	for _, leaks := range []bool{false, false, true, false} {
		worker := s.start("worker", s.solver)
		began := s.now
		for range regions {
			s.register(worker, leakingSite)
			if leaks {
				s.now += step
			}
		}
		s.now = began + regions*step + step
		s.Write(&trace.Exit{Time: s.now, Process: worker})
	}
	forgot := s.forgetEnded(0)
	s.restart(&trace.Clock{Time: s.now})
	s.end()
	if r := s.report(); forgot != 2 || r.Verdict != analyzer.Leak {
		t.Errorf("%d were forgotten, and the findings are %+v", forgot, r.Findings)
	}
}

func TestAHungFileSystem(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for the notice of a stall, and fills the spool")
	}
	for name, overflows := range map[string]bool{"for a short while": false, "until the spool is full": true} {
		t.Run(name, func(t *testing.T) {
			s := simulate(t, 0)
			s.register(s.solver, leakingSite)
			s.settle()
			s.file.hang.Lock()
			said := func(text string) bool {
				return slices.ContainsFunc(s.warnings, func(w string) bool { return strings.Contains(w, text) })
			}
			made := int64(1)
			work := func() {
				for range 10000 {
					s.register(s.solver, healthySite)
					made++
				}
				s.flush()
			}
			for work(); overflows && !said("too far behind"); work() {
				if made > maxWaiting {
					t.Fatal("the spool has no bound")
				}
			}
			for began := time.Now(); !said("stalled"); s.flush() {
				time.Sleep(50 * time.Millisecond)
				if time.Since(began) > time.Minute {
					t.Fatalf("it said only %q", s.warnings)
				}
			}
			if u := s.report().Processes[0].Kinds["mr"]; u.Acquired != 1 {
				t.Errorf("during the hang the file has %+v", u)
			}

			s.file.hang.Unlock()
			for range 3 {
				s.settle()
			}
			work()
			s.end()
			r := s.report()
			u := r.Processes[0].Kinds["mr"]
			if u.Acquired != made || u.Live != 1 || strings.Contains(fmt.Sprint(r.Warnings), "incomplete") {
				t.Errorf("of %d regions the trace has %+v, and warns %q", made, u, r.Warnings)
			}
			if said("with a summary in place") != overflows || said("incomplete") {
				t.Errorf("it said %q", s.warnings)
			}
		})
	}
}

// BenchmarkRestart is how long --max-size keeps capture from the ring.
func BenchmarkRestart(b *testing.B) {
	s := simulate(b, 0)
	for range 1_000_000 {
		s.register(s.solver, leakingSite)
	}
	for b.Loop() {
		s.restart(&trace.Clock{Time: s.now})
	}
	s.end()
}
