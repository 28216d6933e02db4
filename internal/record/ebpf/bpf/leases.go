package bpf

import (
	"errors"
	"time"

	"github.com/cilium/ebpf/link"

	"github.com/mrtrace/mrtrace/internal/record/ebpf/lease"
)

// StartLeasing starts the process that holds leased probes, unless it has been started.
func (p *Programs) StartLeasing() (err error) {
	if p.holder == nil {
		p.holder, err = lease.Start()
	}
	return err
}

// Lease has probes leave at a time on the clock of [Now], even if mrtrace is stopped then. They can
// still be removed earlier. If it fails, they stay as they were.
func (p *Programs) Lease(placed *Probes, until time.Duration) error {
	if err := p.StartLeasing(); err != nil {
		return err
	}
	var descriptors []int
	for _, l := range placed.all() {
		switch l := l.(type) {
		case interface{ FD() int }:
			descriptors = append(descriptors, l.FD())
		case link.PerfEvent: // before 5.15, a perf uprobe has no link in the kernel
			event, err := l.PerfEvent()
			if err != nil {
				return err
			}
			defer event.Close()
			descriptors = append(descriptors, int(event.Fd()))
		default:
			return errors.ErrUnsupported
		}
	}
	id, err := p.holder.Hold(descriptors, until)
	if err != nil {
		return err
	}
	for _, l := range placed.all() {
		p.remover.closeLink(l) // which does not wait, as the holder has it too
	}
	*placed = Probes{lease: id}
	return nil
}

// Renew moves the time at which leased probes leave, unless that has passed. It does nothing for others.
func (p *Programs) Renew(placed Probes, until time.Duration) error {
	if placed.lease == 0 {
		return nil
	}
	return p.holder.Renew(placed.lease, until)
}

// endLease can only fail to make the probes leave early.
func (p *Programs) endLease(placed Probes) { _ = p.Renew(placed, 0) }
