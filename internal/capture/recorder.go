package capture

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
	"github.com/mrtrace/mrtrace/internal/trace"
)

// recorder writes the trace and keeps a ledger of it.
type recorder struct {
	options        Options
	writer         *trace.Writer
	ledger         *ledger.Ledger
	checkpointSize int64
	warned         map[string]bool
}

func newRecorder(options Options, start time.Duration, attached bool) (*recorder, error) {
	var name unix.Utsname
	_ = unix.Uname(&name)
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	r := &recorder{options: options, writer: trace.NewWriter(options.Output.File), ledger: ledger.New(), warned: map[string]bool{}}
	r.write(&trace.Header{
		TraceID: rand.Text(), Tool: "mrtrace " + options.Version, Architecture: runtime.GOARCH,
		Host: unix.ByteSliceToString(name.Nodename[:]), Kernel: unix.ByteSliceToString(name.Release[:]),
		BootID: strings.TrimSpace(string(bootID)), StartUnix: time.Now().UnixNano(), StartUptime: int64(start),
		PageSize: uint64(os.Getpagesize()), Attached: attached, Probed: trace.Kinds(),
	})
	if err := r.writer.Flush(); err != nil {
		return nil, fmt.Errorf("can't write the trace: %w; choose a place with free space with -o", err)
	}
	return r, nil
}

func (r *recorder) write(record trace.Record) {
	if err := r.ledger.Apply(record); err != nil {
		panic(err) // the trace would be unreadable from here on
	}
	r.writer.Write(record)
}

// writeSample leaves out what has not changed.
func (r *recorder) writeSample(sample *trace.Sample) {
	if sample.Readings = r.ledger.Changes(sample); len(sample.Readings) > 0 {
		r.write(sample)
	}
}

// lastID is the ID of the record that was just added to one of the ledger's tables.
func lastID[T any](table []T) trace.ID { return trace.ID(len(table) - 1) }

func (r *recorder) flush(clock *trace.Clock) {
	r.write(clock)
	if err := r.writer.Flush(); err != nil {
		r.warnOnce(fmt.Sprintf("can't write the trace (%v); the job runs on, and the file holds what came before", err))
		return
	}
	// A live set that alone exceeds the limit must not be rewritten at every flush.
	if limit := r.options.MaxSize; limit > 0 && r.options.Output.Regular && r.writer.Size() > max(limit, 2*r.checkpointSize) {
		r.discardEvents(clock)
	}
}

func (r *recorder) discardEvents(clock *trace.Clock) {
	var next *trace.Writer
	err := r.options.Output.Replace(func(file *os.File) error {
		next = trace.NewWriter(file)
		r.ledger.Checkpoint(next.Write)
		next.Write(clock)
		return next.Flush()
	})
	if err != nil {
		r.checkpointSize = r.writer.Size()
		r.warnOnce(fmt.Sprintf("can't keep the trace within --max-size: %v", err))
		return
	}
	r.writer, r.checkpointSize = next, next.Size()
	if 2*r.checkpointSize > r.options.MaxSize {
		r.warnOnce("what is live takes over half of --max-size, so the trace will exceed it")
	}
}

func (r *recorder) summary(orderly bool) Summary {
	return func(out io.Writer) error {
		w := trace.NewWriter(out)
		r.ledger.Brief(w.Write)
		w.Write(&trace.Clock{Time: r.ledger.Now, Final: orderly})
		return w.Flush()
	}
}

func (r *recorder) warnOnce(message string) {
	if !r.warned[message] {
		r.warned[message] = true
		r.options.Warn(message)
	}
}
