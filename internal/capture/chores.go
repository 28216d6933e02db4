package capture

import "time"

// chore is work that recurs and may block, so most of it runs beside the
// session. The more it costs, the less often it is done.
type chore struct {
	interval   time.Duration
	restFactor time.Duration
	// prepare runs in the session. It returns the work, or nil, and that returns what to do back in the session.
	prepare func() (work func() (conclude func()))

	running bool
	next    time.Duration
}

func (s *session) startChores() {
	for _, c := range s.chores {
		began := s.now()
		if c.running || began < c.next {
			continue
		}
		c.next = began + c.interval
		work := c.prepare()
		if c.running = work != nil; !c.running {
			continue
		}
		go func() {
			conclude := work()
			cost := s.now() - began
			s.post(func() {
				s.catchUp()
				conclude()
				// A starved tracer measures its waiting as cost, and must not go blind by that.
				c.running, c.next = false, max(c.next, began+min(c.restFactor*cost, max(10*c.interval, 4*cost)))
			})
		}()
	}
}
