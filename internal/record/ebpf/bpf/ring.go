package bpf

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cilium/ebpf/ringbuf"
)

// Read returns the next record, or nil at the deadline or after Wake. It fails if the ring can't be
// read or, once that is empty, if removing a probe has panicked.
func (p *Programs) Read() (Record, error) {
	for {
		if err := p.ring.ReadInto(&p.sample); err != nil {
			if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, ringbuf.ErrFlushed) {
				return nil, p.remover.err()
			}
			return nil, fmt.Errorf("reading the ring buffer: %w", err)
		}
		record := p.decoder.decode(p.sample.RawSample)
		if record != nil {
			return record, nil
		}
	}
}

// SetDeadline limits how long Read waits.
func (p *Programs) SetDeadline(deadline time.Time) { p.ring.SetDeadline(deadline) }

// Wake makes Read return. Any goroutine may call it.
func (p *Programs) Wake() { _ = p.ring.Flush() }

// Pending reports whether the ring has anything in it.
func (p *Programs) Pending() bool { return p.ring.AvailableBytes() > 0 }
