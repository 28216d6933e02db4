package preload

import (
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/job/launch"
	"github.com/mrtrace/mrtrace/internal/record"
)

// A pid does not say whose a memfd is: by the time that it is read, the sender may have run another
// program or ended. A tracker that records each exec and exit tells by the time at which sampling
// began. With one that polls, the sender must still have the memfd mapped, or none at all.

// maxMemories is how many memfds are mapped at once, in offers and streams. Each takes one of the tracer's mappings.
const maxMemories = 8192

// offer is a memfd that has come, and has no stream yet.
type offer struct {
	pid     int
	memory  *memory
	clock   clock
	started time.Duration // on the trace's clock
}

func userID(owner *launch.User) int {
	if owner == nil {
		return os.Getuid()
	}
	return owner.UID
}

// hear makes offers of the greetings that have come.
func (s *Source) hear() {
	s.lastHeard = s.session.Recorder.Now()
	s.listener.receive(s.addOffer)
}

// addOffer takes whatever descriptor a process of the job's user has sent.
func (s *Source) addOffer(pid, fd int) {
	m, err := mapMemory(fd)
	if err != nil {
		return // it is not from the library, and the report says which processes were not sampled
	}
	if len(s.offers)+len(s.streams) >= maxMemories {
		m.close()
		return
	}
	recorder := s.session.Recorder
	reading := m.header.started
	o := offer{pid: pid, memory: m, clock: clock(recorder.Ledger.Header.StartUptime)}
	o.started = o.clock.toTrace(reading)
	if now := recorder.Now(); o.started < 0 || o.started > now { // it is in another time namespace
		o.started = now
		o.clock = clock(time.Duration(reading) - now)
	}
	s.offers = append(s.offers, o)
}

// adoptOffers makes streams of the offers that the tracker has caught up with, or refuses them.
func (s *Source) adoptOffers() {
	offers := s.offers
	s.offers = nil
	for _, o := range offers {
		switch {
		case s.poller != nil:
			s.adopt(s.meet(o), o)
		case o.started <= s.complete:
			s.adopt(s.session.Processes.Find(o.pid), o)
		default:
			s.offers = append(s.offers, o)
		}
	}
}

// adoptOfferOf is for a tracker that has got ahead of this source, to a time at which a process changes.
func (s *Source) adoptOfferOf(p *record.Process, at time.Duration) {
	if s.streams[p] != nil || (s.poller != nil && len(sharedMappings(p.PID)) > 0) {
		return
	}
	s.hear()
	i := slices.IndexFunc(s.offers, func(o offer) bool { return o.pid == p.PID && o.started <= at })
	if i >= 0 {
		o := s.offers[i]
		s.offers = slices.Delete(s.offers, i, i+1)
		s.adopt(p, o)
	}
}

// sharedMappings has none for a process that has ended, and at least one for any other that has greeted.
func sharedMappings(pid int) []proc.Mapping {
	mapped, _ := mappingsOf(pid, func(permissions string) bool { return strings.HasSuffix(permissions, "s") })
	return mapped
}

// meet has a tracker that polls enter an offer's sender. It returns nil if that has run another program, or came
// and went unseen.
func (s *Source) meet(o offer) *record.Process {
	mapped := sharedMappings(o.pid)
	hasMapped := func(m *memory) bool {
		return slices.ContainsFunc(mapped, func(in proc.Mapping) bool { return in.Inode == m.inode })
	}
	if len(mapped) == 0 { // no later program has greeted either
		return s.session.Processes.Find(o.pid)
	}
	if !hasMapped(o.memory) {
		return nil
	}
	earlier := s.streams[s.session.Processes.Find(o.pid)]
	hasExecuted := earlier != nil && !hasMapped(earlier.memory)
	return s.poller.Meet(o.pid, hasExecuted)
}

// adopt refuses an offer if the process is nil, or has made one before.
func (s *Source) adopt(p *record.Process, o offer) {
	if p == nil || s.streams[p] != nil || s.session.Recorder.Ledger.Processes[p.ID].Preloaded != nil {
		o.memory.close()
		return
	}
	stream := newStream(s.session, p, o, s.files)
	if s.poller != nil && o.memory.header.wraps != 0 {
		stream.calls = newCallWriter(stream, s.segments)
	}
	s.streams[p] = stream
	p.TracerMemory = o.memory.resident
}
