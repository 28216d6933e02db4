package ebpf

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/job/guardian"
	"github.com/mrtrace/mrtrace/internal/record/ebpf/bpf"
)

// holdTrust knows when the guardian has run out of patience and holds no more threads.
// The programs don't, and go on marking records as held. All its times are uptimes.
type holdTrust struct {
	now         func() time.Duration
	gaveUp      bool
	trustedFrom time.Duration
}

// verify clears the mark of a record whose thread may have gone on.
func (t *holdTrust) verify(h *bpf.Header) {
	if h.Held && t.now()-h.Time >= guardian.Patience {
		t.gaveUp = true
	}
	if t.gaveUp || h.Time < t.trustedFrom {
		h.Held = false
	}
}

// answered is for after an answer to the guardian, which then holds again.
func (t *holdTrust) answered(askedAt time.Duration) {
	const onItsWay = time.Second
	now := t.now()
	if t.gaveUp || now-askedAt >= guardian.Patience {
		t.gaveUp = false
		t.trustedFrom = now + onItsWay
	}
}
