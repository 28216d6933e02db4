package record

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/ledger"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// Options are the settings of a recording.
type Options struct {
	Output   *outfile.File // prepared, and not yet open
	MaxSize  int64         // of the trace, in bytes; 0 for no limit
	Version  string        // of mrtrace
	Attached bool          // the session is for Attach, and not for Run
	// Launch is what is known of the job before it starts.
	Launch trace.Launch
	// Warn tells the user. It must not block.
	Warn func(message string)
	// Progress, if set, is called about once a second, on another goroutine, and never twice at once.
	Progress func(Progress)
}

// Summary writes a short trace that gives the same report as the whole one,
// even if that could not be written or read back.
type Summary func(io.Writer) error

// Recorder enters records in a ledger and writes them to a trace. It never waits for the output.
// It is not safe for concurrent use.
type Recorder struct {
	// Ledger is what is live after the records so far. Only Write changes it.
	Ledger *ledger.Ledger

	options    Options
	start      time.Duration // an Uptime
	log        *log
	events     int64
	lastChange time.Duration // when the job last did anything to its memory
	ended      endedProcesses
	warned     map[string]bool
	devices    map[string]trace.ID
}

// newRecorder starts a trace. It fills in what the header says of the machine.
func newRecorder(options Options, out output, header trace.Header) (*Recorder, error) {
	describeMachine(&header)
	header.TraceID = rand.Text()
	header.Tool = "mrtrace " + options.Version
	header.StartUnix = time.Now().UnixNano()
	header.Launch = options.Launch

	r := &Recorder{
		Ledger:  ledger.New(),
		options: options,
		start:   time.Duration(header.StartUptime),
		warned:  map[string]bool{},
		devices: map[string]trace.ID{"": 0},
	}
	if err := r.Ledger.Apply(&header); err != nil {
		return nil, err
	}
	return r, r.startLog(out)
}

func describeMachine(header *trace.Header) {
	var name unix.Utsname
	_ = unix.Uname(&name)
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	header.Host = unix.ByteSliceToString(name.Nodename[:])
	header.Kernel = unix.ByteSliceToString(name.Release[:])
	header.Architecture = runtime.GOARCH
	header.BootID = strings.TrimSpace(string(bootID))
	header.PageSize = uint64(os.Getpagesize())
}

// Write adds a record to the ledger and the trace. The caller may reuse an Event afterwards, and no other record.
// It panics on a record that the ledger refuses, as the trace would be unreadable from there on.
func (r *Recorder) Write(record trace.Record) {
	if r.isForgotten(record) {
		return
	}
	if err := r.Ledger.Apply(record); err != nil {
		panic(err)
	}
	switch record := record.(type) {
	case *trace.Event:
		r.events++
	case *trace.Exit:
		r.ended.recent = append(r.ended.recent, record.Process)
	}
	if showsChange(record) {
		r.lastChange = r.Ledger.Now
	}
	r.log.write(record)
}

// Define writes a process, a device, a module, a location or a stack, and returns the ID that it has got.
func (r *Recorder) Define(record trace.Record) trace.ID {
	r.Write(record)
	switch record.(type) {
	case *trace.Process:
		return lastID(r.Ledger.Processes)
	case *trace.Device:
		return lastID(r.Ledger.Devices)
	case *trace.Module:
		return lastID(r.Ledger.Modules)
	case *trace.Location:
		return lastID(r.Ledger.Locations)
	case *trace.Stack:
		return lastID(r.Ledger.Stacks)
	}
	panic(fmt.Sprintf("a %T has no ID", record))
}

// lastID is the ID of the latest entry in one of the ledger's tables.
func lastID[T any](table []T) trace.ID { return trace.ID(len(table) - 1) }

// DeviceID defines a device when it is first named. That of the empty name is 0.
func (r *Recorder) DeviceID(name []byte) trace.ID {
	id, known := r.devices[string(name)]
	if !known {
		id = r.Define(&trace.Device{Name: string(name)})
		r.devices[string(name)] = id
	}
	return id
}

// WriteSample writes the readings that have changed, unless they are of a process that has ended.
func (r *Recorder) WriteSample(sample *trace.Sample) {
	sample.Readings = r.Ledger.Changes(sample)
	hasEnded := sample.Process != 0 && r.Ledger.Processes[sample.Process].Exit != nil
	if len(sample.Readings) > 0 && !hasEnded {
		r.Write(sample)
	}
}

// NoteGap records that something of a process is going unseen, unless it has a gap of that kind and reason.
// It fills in the gap's process and time.
func (r *Recorder) NoteGap(process trace.ID, gap trace.Gap) {
	for _, known := range r.Ledger.Processes[process].Gaps {
		if known.Reason == gap.Reason && known.Kind == gap.Kind {
			return
		}
	}
	gap.Process = process
	gap.Time = r.Now()
	r.Write(&gap)
}

// WarnOnce tells the user, unless it has said the same before.
func (r *Recorder) WarnOnce(message string) {
	if !r.warned[message] {
		r.warned[message] = true
		r.options.Warn(message)
	}
}

// flush sends all that has happened up to a time on its way to the output.
func (r *Recorder) flush(clock *trace.Clock) {
	r.Write(clock)
	if len(r.ended.recent) > maxEnded {
		r.forgetEnded(maxEnded * 3 / 4)
	}
	r.flushLog(clock)
}

// close ends the recording. It waits for the output as long as that makes progress.
func (r *Recorder) close(isWhole bool) {
	r.closeLog(&trace.Clock{Time: r.Ledger.Now, Final: isWhole})
}

// summary returns a function that sums up the ledger as it is when that is called.
func (r *Recorder) summary(isWhole bool) Summary {
	return func(out io.Writer) error {
		w := trace.NewWriter(out)
		r.writeState(r.Ledger.Brief, w)
		w.Write(&trace.Clock{Time: r.Ledger.Now, Final: isWhole})
		return w.Flush()
	}
}
