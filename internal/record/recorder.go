// Package record writes a trace and keeps a ledger of it. It is what tracing
// with probes and sampling without them have in common.
package record

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Options are the settings of a recording.
type Options struct {
	Output  *outfile.File // prepared, and not yet open
	MaxSize int64         // of the trace; 0 for no limit
	Version string
	// Launch is what is known of the job before it starts.
	Launch trace.Launch
	Warn   func(message string) // must not block
	// Progress, if set, is called now and then, on another goroutine.
	Progress func(Progress)
}

// Progress is the state of a recording.
type Progress struct {
	SoFar         io.Reader // a short trace
	Time          time.Duration
	Events, Bytes int64
}

// Summary writes a short trace that gives the same report as the whole one,
// even if that could not be written or read back.
type Summary func(io.Writer) error

// Recorder is not safe for concurrent use.
type Recorder struct {
	Ledger *ledger.Ledger

	options     Options
	log         *log
	events      int64
	changed     time.Duration // when the job last did anything to its memory
	ended       endedProcesses
	warned      map[string]bool
	devices     map[string]trace.ID
	noNvidiaSMI bool
	askedLimits bool
}

// Uptime reads the clock that a trace's start is given by.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// New starts a trace. It fills in what the header says of the machine.
func New(options Options, header trace.Header) (*Recorder, error) {
	return newRecorder(options, options.Output, header)
}

func newRecorder(options Options, out output, header trace.Header) (*Recorder, error) {
	var name unix.Utsname
	_ = unix.Uname(&name)
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	header.TraceID, header.Tool, header.Architecture = rand.Text(), "mrtrace "+options.Version, runtime.GOARCH
	header.Host, header.Kernel = unix.ByteSliceToString(name.Nodename[:]), unix.ByteSliceToString(name.Release[:])
	header.BootID, header.StartUnix, header.PageSize = strings.TrimSpace(string(bootID)), time.Now().UnixNano(), uint64(os.Getpagesize())
	header.Launch = options.Launch

	r := &Recorder{Ledger: ledger.New(), options: options, warned: map[string]bool{}, devices: map[string]trace.ID{"": 0}}
	if err := r.Ledger.Apply(&header); err != nil {
		return nil, err
	}
	return r, r.startLog(out)
}

// Write adds a record to the ledger and the trace.
func (r *Recorder) Write(record trace.Record) {
	if r.isForgotten(record) {
		return
	} else if err := r.Ledger.Apply(record); err != nil {
		panic(err) // the trace would be unreadable from here on
	}
	switch record := record.(type) {
	case *trace.Event:
		r.events++
	case *trace.Exit:
		r.ended.recent = append(r.ended.recent, record.Process)
	}
	r.noteChange(record)
	r.log.write(record)
}

// WriteSample leaves out what has not changed, and the last gasp of a process that has ended.
func (r *Recorder) WriteSample(sample *trace.Sample) {
	if sample.Readings = r.Ledger.Changes(sample); len(sample.Readings) > 0 && (sample.Process == 0 || r.Ledger.Processes[sample.Process].Exit == nil) {
		r.Write(sample)
	}
}

// WriteTotals takes what a totals.Sampler returned.
func (r *Recorder) WriteTotals(records []trace.Record) {
	for _, record := range records {
		if sample, isSample := record.(*trace.Sample); isSample {
			r.WriteSample(sample)
		} else {
			r.Write(record)
		}
	}
}

// LastID is the ID of the record that was just added to one of the ledger's tables.
func LastID[T any](table []T) trace.ID { return trace.ID(len(table) - 1) }

// DeviceID defines a device when it is first named.
func (r *Recorder) DeviceID(name []byte) trace.ID {
	id, known := r.devices[string(name)]
	if !known {
		r.Write(&trace.Device{Name: string(name)})
		id = LastID(r.Ledger.Devices)
		r.devices[string(name)] = id
	}
	return id
}

// Describe reads what a program was started as. Only the command's name is
// kept, since arguments can hold secrets.
func Describe(task proc.Task, name string, parent trace.ID) trace.Process {
	environment, _ := task.Environment()
	name = task.Command(name)
	return trace.Process{Command: name, Environment: jobenv.Keep(jobenv.OfProgram(name, environment)), Parent: parent}
}

// Flush writes out all that has happened up to a time.
func (r *Recorder) Flush(clock *trace.Clock) {
	r.Write(clock)
	if len(r.ended.recent) > mostEnded {
		r.forgetEnded(mostEnded * 3 / 4)
	}
	r.flushLog(clock)
}

// Summary ends the recording. It waits for the output as long as that makes progress.
func (r *Recorder) Summary(orderly bool) Summary {
	r.closeLog(&trace.Clock{Time: r.Ledger.Now, Final: orderly})
	return func(out io.Writer) error { return r.writeBrief(out, orderly) }
}

func (r *Recorder) writeBrief(out io.Writer, orderly bool) error {
	w := trace.NewWriter(out)
	r.writeState(r.Ledger.Brief, w)
	w.Write(&trace.Clock{Time: r.Ledger.Now, Final: orderly})
	return w.Flush()
}

// ShareProgress returns nil, or a function that hands out what is known so far. Any goroutine may call that.
func (r *Recorder) ShareProgress() func() {
	var soFar bytes.Buffer
	if r.options.Progress == nil || r.writeBrief(&soFar, true) != nil {
		return nil
	}
	progress := Progress{&soFar, r.Ledger.Now, r.events, r.log.writer.Size()}
	return func() { r.options.Progress(progress) }
}

// WarnOnce tells the user.
func (r *Recorder) WarnOnce(message string) {
	if !r.warned[message] {
		r.warned[message] = true
		r.options.Warn(message)
	}
}

// NoteGap records a gap, unless the process has one like it.
func (r *Recorder) NoteGap(gap trace.Gap) {
	for _, known := range r.Ledger.Processes[gap.Process].Gaps {
		if known.Reason == gap.Reason && known.Kind == gap.Kind {
			return
		}
	}
	r.Write(&gap)
}
