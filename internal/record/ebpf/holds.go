package ebpf

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/job/guardian"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
)

// holdState knows when the guardian has run out of patience. The programs don't, and go on marking records as held.
type holdState struct {
	gaveUp      bool
	trustedFrom time.Duration // on the programs' clock
}

// verifyHold clears the mark of a record whose thread may have gone on.
func (h *holdState) verifyHold(record *bpf.Header) {
	h.gaveUp = h.gaveUp || record.Held && bpf.Now()-record.Time >= guardian.Patience
	record.Held = record.Held && !h.gaveUp && record.Time >= h.trustedFrom
}

// answered is for after an answer to the guardian, which then holds again.
func (h *holdState) answered(askedAt time.Duration) {
	const onItsWay = time.Second
	if now := bpf.Now(); h.gaveUp || now-askedAt >= guardian.Patience {
		h.gaveUp, h.trustedFrom = false, now+onItsWay
	}
}
