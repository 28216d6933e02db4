package survivors

import (
	"maps"

	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	witnessesPerStack = 16
	// A block whose first bytes change this often is being freed and used again. Once can be a link to it being set.
	restlessChanges = 2
	// A later sample sees only some of the frees, so one freed witness in so many is enough.
	freedOneIn = 8
)

// Witness is a block that stayed in a sample, and stands for others of its stack.
type Witness struct {
	Block
	isFreed        bool
	hasFingerprint bool
	fingerprint    uint64
	changes        int
}

// Read notes a fingerprint of the block's first bytes.
func (w *Witness) Read(fingerprint uint64) {
	if w.hasFingerprint && fingerprint != w.fingerprint {
		w.changes++
	}
	w.fingerprint = fingerprint
	w.hasFingerprint = true
}

// Unmapped notes that the block's memory is gone.
func (w *Witness) Unmapped() { w.isFreed = true }

// Cohort is the witnesses of one sample, by their stacks.
type Cohort map[trace.ID][]*Witness

// Follower finds out whether the blocks that stayed in a process's samples go on staying. The zero value is ready.
type Follower struct {
	byAddress map[uint64]*Witness
	turnsOver map[trace.ID]bool // the stacks whose witnesses have gone
}

// Follow picks the witnesses of a sample that has ended, evenly through each stack's blocks.
func (f *Follower) Follow(stayed []Stayed) Cohort {
	if f.byAddress == nil {
		f.byAddress = map[uint64]*Witness{}
		f.turnsOver = map[trace.ID]bool{}
	}
	cohort := Cohort{}
	for _, s := range stayed {
		count := min(len(s.Blocks), witnessesPerStack)
		for i := range count {
			w := &Witness{Block: s.Blocks[i*len(s.Blocks)/count]}
			cohort[s.Stack] = append(cohort[s.Stack], w)
			f.byAddress[w.Address] = w
		}
	}
	return cohort
}

// Forget stops following a cohort.
func (f *Follower) Forget(cohort Cohort) {
	forgotten := map[*Witness]bool{}
	for _, witnesses := range cohort {
		for _, w := range witnesses {
			forgotten[w] = true
		}
	}
	maps.DeleteFunc(f.byAddress, func(_ uint64, w *Witness) bool { return forgotten[w] })
}

// Seen notes an address that a later sample has seen being freed, or handed out again.
func (f *Follower) Seen(address uint64) {
	if w := f.byAddress[address]; w != nil {
		w.isFreed = true
		delete(f.byAddress, address)
	}
}

// Review finds the stacks whose witnesses in a cohort have gone. Their blocks in other samples will go too.
func (f *Follower) Review(cohort Cohort) {
	for stack, witnesses := range cohort {
		var freed, restless int
		for _, w := range witnesses {
			if w.isFreed {
				freed++
			} else if w.changes >= restlessChanges {
				restless++
			}
		}
		if freedOneIn*freed > len(witnesses) || 2*(freed+restless) >= len(witnesses) {
			f.turnsOver[stack] = true
		}
	}
}

// Remaining returns what stayed in a sample, less the stacks that Review has found.
func (f *Follower) Remaining(stayed []Stayed) (remaining []trace.Survivors) {
	for _, s := range stayed {
		if !f.turnsOver[s.Stack] {
			remaining = append(remaining, s.Survivors)
		}
	}
	return remaining
}
