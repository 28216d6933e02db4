package preload

import (
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/job/selector"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/record/outfile"
	"github.com/mrtrace/mrtrace/internal/record/totals"
	"github.com/mrtrace/mrtrace/internal/trace"
	"github.com/mrtrace/mrtrace/test/testenv"
)

const allSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writer plays the library's part, so that a test can choose the times and the faults.
type writer struct {
	*shared
	fd int
}

// newMemfd returns one that starts as the library's does.
func newMemfd(t testing.TB, size, seals int) int {
	t.Helper()
	fd := must(unix.MemfdCreate("test", unix.MFD_ALLOW_SEALING|unix.MFD_CLOEXEC))
	t.Cleanup(func() { _ = unix.Close(fd) })
	succeed(t, unix.Ftruncate(fd, int64(size)))
	must(unix.Pwrite(fd, append([]byte("mrt-heap"), sharedVersion), 0))
	must(unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals))
	return fd
}

func newWriter(t testing.TB) writer {
	t.Helper()
	fd := newMemfd(t, sharedSize, allSeals)
	m := must(mapMemory(fd))
	t.Cleanup(m.close)
	m.header.started = uint64(record.Uptime())
	m.header.latest = m.header.started
	m.header.allocator = 1
	return writer{shared: m.shared, fd: fd}
}

func takeBit(bitmap []uint64) int32 {
	word := slices.IndexFunc(bitmap, func(word uint64) bool { return ^word != 0 })
	index := int32(word*wordBits + bits.TrailingZeros64(^bitmap[word]))
	bitmap[word] |= bitOf(index)
	return index
}

func (w writer) now() uint64 {
	w.header.latest = max(w.header.latest+1, uint64(record.Uptime()))
	return w.header.latest
}

// allocate samples a block with a weight of 1, and returns its slot.
func (w writer) allocate(address, length uint64, frames ...uint64) int32 {
	slot := takeBit(w.usedSamples[:])
	s := &w.samples[slot]
	*s = sample{address: address, length: length, weight: 1, frameCount: uint16(len(frames))}
	var last *chunk
	for part := range slices.Chunk(frames, wordsPerChunk) {
		index := takeBit(w.usedChunks[:])
		if last == nil {
			s.firstChunk = uint16(index)
		} else {
			last.next = uint64(index)
		}
		last = &w.chunks[index]
		copy(last.words[:], part)
	}
	s.born = w.now()
	w.changed[slot/wordBits] |= bitOf(slot)
	return slot
}

func (w writer) free(slot int32) {
	w.samples[slot].died = w.now()
	w.changed[slot/wordBits] |= bitOf(slot)
}

// connect returns a connection that ends with the test.
func connect(t testing.TB, path string) int {
	t.Helper()
	fd := must(unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0))
	t.Cleanup(func() { _ = unix.Close(fd) })
	succeed(t, unix.Connect(fd, &unix.SockaddrUnix{Name: path}))
	return fd
}

func send(t testing.TB, connection int, fds ...int) {
	t.Helper()
	succeed(t, unix.Sendmsg(connection, []byte("greeting"), unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL))
}

// shortFolder leaves room for a socket's name, whatever the test is called.
func shortFolder(t testing.TB) string {
	t.Helper()
	folder := must(os.MkdirTemp("", "mrt"))
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	return folder
}

// recording is a session whose loop the test stands in for. The test's own process is the job.
type recording struct {
	*record.Session
	t      testing.TB
	source *Source
	folder string
}

// newRecording leaves it to the test to enter and end processes, as the eBPF tracker would.
func newRecording(t testing.TB) *recording {
	t.Helper()
	return newRecordingWith(t, struct{ record.Tracker }{totals.New()})
}

func newRecordingWith(t testing.TB, tracker record.Tracker) *recording {
	t.Helper()
	r := &recording{t: t, folder: shortFolder(t)}
	r.source = must(Listen(filepath.Join(r.folder, "socket"), nil))
	file := must(outfile.Prepare(filepath.Join(r.folder, "job.mrt"), "", outfile.Options{}))
	options := record.Options{Output: file, Attached: true, Warn: func(message string) { t.Error(message) }}
	r.Session = must(record.NewSession(options, tracker, r.source))
	return r
}

func (r *recording) enter() *record.Process {
	p := &record.Process{PID: os.Getpid()}
	r.Processes.Add(p, trace.Process{Time: r.Recorder.Now()})
	return p
}

func (r *recording) end(p *record.Process, at time.Duration) {
	r.Processes.End(p, trace.Exit{Time: at})
}

func (r *recording) greet() writer {
	w := newWriter(r.t)
	send(r.t, connect(r.t, filepath.Join(r.folder, "socket")), w.fd)
	return w
}

func (r *recording) flush() {
	r.CatchUp()
	r.source.pass()
	r.source.flush()
}

// finish completes the trace, and returns its records.
func (r *recording) finish() []trace.Record {
	r.t.Helper()
	if r.Poller() == nil { // which ends them itself, as it does not find them
		for p := range r.Processes.All() {
			r.end(p, r.Recorder.Now())
		}
	}
	nothing := &selector.Attachment{Selector: &selector.Selector{PIDs: []int{-1}}, Ready: func() error { return nil }}
	must(r.Attach(r.t.Context(), nothing))
	return testenv.Records(r.t, must(os.ReadFile(filepath.Join(r.folder, "job.mrt"))))
}

// follow gives a tracker a selector, which it needs to meet a process.
func (r *recording) follow(tracker *totals.Source) {
	succeed(r.t, tracker.Join(r.t.Context(), &selector.Selector{PIDs: []int{-1}}, func() {}))
}
