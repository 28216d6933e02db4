package preload

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record"
	"github.com/mrtrace/mrtrace/internal/trace"
)

// The library keeps no descriptor, so it seldom wakes the tracer. Its memory is read at an interval
// between these: the quicker it fills, the sooner.
const (
	shortestInterval = 5 * time.Millisecond
	longestInterval  = 100 * time.Millisecond
	// busyInterval is for a ring of calls that fills within the shortest.
	busyInterval = time.Millisecond
	// wantedChunks is how many should be waiting at a pass. The rest are for bursts.
	wantedChunks = chunkCount / 32
)

// Source is a record.Source for the processes that have the library. It goes with any tracker.
type Source struct {
	listener *listener
	owner    *launch.User
	session  *record.Session // nil until Open
	poller   record.Poller   // the tracker, or nil if that follows the processes' code itself
	files    *files          // nil unless there is a poller

	offers   []offer // whose processes the tracker may not know yet
	streams  map[*record.Process]*stream
	segments segments

	hasConnection atomic.Bool // a connection has come since the last pass
	timer         *time.Timer // ends the loop's wait when a pass is due
	interval      time.Duration
	lastPass      time.Duration // on the trace's clock, as are the next two
	lastHeard     time.Duration // every greeting from before this has been received
	complete      time.Duration // the time up to which the tracker has caught up
	hasIdle       bool          // some module may have lost its last process
}

// Listen returns a source that listens on a socket at a path, as Folder.Socket gives it. It hears only the
// job's user, who is this process's if owner is nil. Close it, or give it to a session.
func Listen(path string, owner *launch.User) (*Source, error) {
	l, err := listen(path, userID(owner))
	if err != nil {
		return nil, err
	}
	return &Source{listener: l, owner: owner, streams: map[*record.Process]*stream{}, segments: segments{}}, nil
}

// Describe says that the library was asked for.
func (s *Source) Describe(header *trace.Header) { header.Preload = true }

// Open starts to listen for processes.
func (s *Source) Open(session *record.Session) {
	s.session = session
	s.poller = session.Poller()
	if s.poller != nil {
		s.files = newFiles(session, s.owner)
		session.WatchLibraries(s.lookForLibraries)
	}
	s.timer = time.AfterFunc(longestInterval, session.Wake)
	session.Processes.BeforeEnd(s.beforeEnd)
	session.Processes.BeforeCodeGoes(s.beforeCodeGoes)
	session.Processes.AfterCall(s.afterCall)
	session.OnFlush(s.flush)
	session.Go(func() {
		s.listener.watch(func() {
			s.hasConnection.Store(true)
			session.Wake()
		})
	})
}

// CatchUp reads the processes' memories if that is due. What it reads is written by the next flush, and
// before the process's exit.
func (s *Source) CatchUp(until time.Duration) {
	s.complete = s.session.Recorder.Since(until)
	if s.hasConnection.Load() || s.complete >= s.lastPass+s.interval {
		s.pass()
	}
}

// pass takes up new processes, reads all, and sets the time of the next.
func (s *Source) pass() {
	s.hasConnection.Store(false)
	s.hear()
	isStarting := len(s.offers) > 0 || s.listener.expectsMessage()
	s.adoptOffers()

	s.read(s.complete, nil, s.allStreams()...)
	mostChunks := 0
	isBusy := false
	for _, stream := range s.streams {
		mostChunks = max(mostChunks, stream.reader.chunksRead)
		isStarting = isStarting || stream.hasNewCode
		isBusy = isBusy || stream.calls.isBusy()
	}
	s.interval = nextInterval(s.interval, s.complete-s.lastPass, mostChunks)
	if isStarting {
		s.interval = shortestInterval
	}
	if isBusy {
		s.interval = busyInterval
	}
	s.lastPass = s.complete
	if len(s.streams) > 0 || isStarting {
		s.timer.Reset(s.interval)
	}
}

// nextInterval takes the last one, and how many chunks the busiest process has filled in some time.
func nextInterval(last, elapsed time.Duration, chunks int) time.Duration {
	next := min(2*last, longestInterval)
	if chunks > 0 {
		next = min(next, elapsed*wantedChunks/time.Duration(chunks))
	}
	return max(next, shortestInterval)
}

func (s *Source) allStreams() []*stream { return slices.Collect(maps.Values(s.streams)) }

// read reads some streams up to a time, and ends those that are corrupt. The process of one may have ended then.
func (s *Source) read(until time.Duration, ended *stream, streams ...*stream) {
	failures := map[*stream]error{}
	var writers []*callWriter
	firstOpening := s.session.Recorder.Now()
	for _, stream := range streams {
		stream.beginPass(until)
		if stream.calls == nil {
			continue
		}
		if err := stream.calls.open(stream == ended); err != nil {
			failures[stream] = err
		} else {
			writers = append(writers, stream.calls)
		}
	}
	writeInOrder(writers, firstOpening, func(w *callWriter, err error) { failures[w.stream] = err })
	for _, w := range writers {
		w.close()
	}
	for _, stream := range streams {
		err := failures[stream]
		if err == nil {
			err = stream.readSamples(until, stream == ended)
		}
		if err != nil {
			stream.abandon(err)
			s.remove(stream)
		}
	}
}

func (s *Source) remove(stream *stream) {
	delete(s.streams, stream.process)
	stream.process.TracerMemory = nil
	stream.memory.close()
	s.hasIdle = true
}

func (s *Source) flush() {
	if s.lastPass < s.complete {
		s.pass()
	}
	for _, stream := range s.streams {
		if !stream.joiner.isWaiting(s.complete) {
			stream.flush()
		}
	}
	if s.files != nil && (s.hasIdle || s.session.Modules.HasManyNew()) {
		s.files.closeIdle()
	}
	s.hasIdle = false
}

func (s *Source) beforeEnd(p *record.Process, at time.Duration) {
	s.adoptOfferOf(p, at)
	stream := s.streams[p]
	switch {
	case stream == nil:
		return
	case stream.calls == nil:
		s.read(at, stream, stream)
	default: // its last calls, and its end, come after the others' earlier ones
		s.read(at, stream, s.allStreams()...)
	}
	if s.streams[p] != nil {
		stream.flush()
		s.remove(stream)
	}
}

func (s *Source) beforeCodeGoes(p *record.Process, at time.Duration) {
	s.adoptOfferOf(p, at)
	if stream := s.streams[p]; stream != nil {
		s.read(at, nil, stream)
	}
	if stream := s.streams[p]; stream != nil { // unless it was corrupt
		stream.beforeCodeGoes()
	}
}

func (s *Source) afterCall(p *record.Process, e *trace.Event) {
	// The process may have greeted during the call, and the goroutine that watches the socket not have run yet.
	if s.streams[p] == nil && (e.Time >= s.lastHeard || len(s.offers) > 0) {
		s.adoptOfferOf(p, e.Time)
	}
	stream := s.streams[p]
	if stream == nil {
		return
	}
	stream.joiner.addCall(e)
	if stream.joiner.isFull() {
		s.read(e.Time, nil, stream)
	}
}

// Finish writes what was still waiting, and has the library only forward in the processes that run on.
func (s *Source) Finish() {
	s.hear()
	s.listener.close()
	for _, o := range s.offers {
		o.memory.close()
	}
	s.offers = nil
	for _, stream := range s.streams {
		stream.writeBatch()
		s.remove(stream)
	}
	s.timer.Stop()
}

// Close stops listening, if Finish has not.
func (s *Source) Close() { s.listener.close() }
