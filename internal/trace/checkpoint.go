package trace

import (
	"math"
	"time"
)

// Checkpoint stands for the events before Time, which were discarded. The
// events before it only rebuild what was live. Totals, SiteTotals and
// SampleHistory records follow, and replace what those events add up to.
type Checkpoint struct {
	Time time.Duration `field:"1"`
	// HasLifetimes says that all sites have their cohorts, and host mappings their times.
	HasLifetimes bool `field:"2"`
}

// Amount is a number of objects and their size.
type Amount struct {
	Count int64 `field:"1"`
	Bytes int64 `field:"2"`
}

// Plus returns the sum.
func (a Amount) Plus(b Amount) Amount { return Amount{a.Count + b.Count, a.Bytes + b.Bytes} }

// Minus returns the difference.
func (a Amount) Minus(b Amount) Amount { return Amount{a.Count - b.Count, a.Bytes - b.Bytes} }

// Totals is the account of one kind in one process.
type Totals struct {
	Process            ID            `field:"1"`
	Kind               Kind          `field:"2"`
	Acquired           int64         `field:"3"`
	Released           int64         `field:"4"`
	Failed             int64         `field:"5"`
	BeforeAttach       int64         `field:"6"`  // objects that are older than the probes
	Imported           int64         `field:"7"`  // views of objects that exist elsewhere
	ImplicitlyReleased int64         `field:"8"`  // by a context's close, or by another process
	UnknownReleases    int64         `field:"9"`  // of objects that the ledger never had
	Vanished           int64         `field:"10"` // gone from the kernel with no call seen
	Unreadable         int64         `field:"11"` // events with an argument that could not be read
	UnknownSizes       int64         `field:"12"` // objects whose length is not known
	Live               Amount        `field:"13"`
	Peak               Amount        `field:"14"`
	PeakTime           time.Duration `field:"15"`
	Failures           []Failure     `field:"16"`
	Superseded         int64         `field:"17"` // their handle was given out again, and no release has been seen
	UnknownHistory     []Bucket      `field:"18"` // of UnknownReleases, as a count that falls
	PossiblyReleased   int64         `field:"19"` // live, unless they went with one of several contexts
	GPUPeaks           []GPUPeak     `field:"20"`
	LastAcquire        time.Duration `field:"21"`
	EarlierAcquire     time.Duration `field:"22"` // the last one that was not just before LastAcquire
	HeapHistory        []Bucket      `field:"23"` // of the sites with FlagHeap together
	Sizes              []SizeCount   `field:"24"` // of the regions that have no stack
	PeakMargin         int64         `field:"25"` // of sampled blocks: the 95% margin of error of Peak.Bytes
}

// SizeCount counts the objects of one size.
type SizeCount struct {
	Bytes int64 `field:"1"`
	Live  int64 `field:"2"`
	Peak  int64 `field:"3"`
}

// GPUPeak is the most GPU memory that was registered at once, each byte counted once.
type GPUPeak struct {
	Device ID    `field:"1"` // 0 for all adapters together
	Bytes  int64 `field:"2"`
}

// Failure counts the calls from one stack that failed with one error.
type Failure struct {
	Stack    ID            `field:"1"`
	Op       Op            `field:"2"`
	Error    int32         `field:"3"`
	Count    int64         `field:"4"`
	IsTest   bool          `field:"5"` // the arguments could never succeed, and only ask what is supported
	Bytes    int64         `field:"6"` // that the calls were about
	Retried  int64         `field:"7"` // calls that a later one retried with success
	Open     []OpenFailure `field:"8"` // the latest of the others
	Blockers []StackAmount `field:"9"` // the regions that were in a domain

	// The rest is of the latest call.
	Time     time.Duration `field:"10"`
	Flags    Flags         `field:"11"`
	Device   ID            `field:"12"`
	Length   uint64        `field:"13"`
	Held     Amount        `field:"14"` // of the kind, in the process
	Readings []Reading     `field:"15"` // the process's, its adapter's and the machine's
	WasLive  bool          `field:"16"` // the handle that a release was given
	Other    ID            `field:"17"` // the stack that acquired it if so, or else one that had released it before
}

// OpenFailure counts calls that failed with the same arguments, and that no retry has mended.
type OpenFailure struct {
	Time        time.Duration `field:"1"`
	Subject     uint64        `field:"2"` // the handle, or the address to register
	Length      uint64        `field:"3"`
	Count       int64         `field:"4"`
	WasReleased bool          `field:"5"` // the handle, before these calls
}

// StackAmount is one stack's part of something.
type StackAmount struct {
	Stack  ID     `field:"1"`
	Amount Amount `field:"2"`
}

// SiteTotals is the account of what one stack acquired on one device. With a
// Condition, it is a second account of those that are in that condition.
type SiteTotals struct {
	Process  ID       `field:"1"`
	Kind     Kind     `field:"2"`
	Stack    ID       `field:"3"` // 0 for what existed before the attach
	Device   ID       `field:"4"`
	Acquired Amount   `field:"5"`
	Live     Amount   `field:"6"`
	AtPeak   Amount   `field:"7"` // when the process held the most of this kind
	Implicit Amount   `field:"8"` // never released by a call of its own
	History  []Bucket `field:"9"`

	Condition Condition `field:"10"`
	Other     ID        `field:"11"`
	// Lasting is those whose condition has ended, but not in good time.
	Lasting      Amount        `field:"12"`
	LastingSince time.Duration `field:"13"`
	MostCopies   int64         `field:"14"` // of one range, for Duplicate

	Flags Flags `field:"15"` // FlagHeap, FlagShared and FlagImported
	// Resident has the sampled part of host memory in Bytes, and what was mapped then in Count.
	Resident []Bucket `field:"16"`
	// Backing is the host site that most of a site's registrations lie in, with its lead in a running vote.
	Backing     ID    `field:"17"`
	BackingLead int64 `field:"18"`

	// These are the objects' lifetimes. Living has only those that no event stands for.
	Released []Cohort `field:"19"`
	Living   []Cohort `field:"20"`

	// RepeatedRanges are those that got a second region, in a site of duplicates.
	RepeatedRanges Amount `field:"21"`
}

// Cohort sums up the objects of a site that were born at about one time, and died at about one time or not
// at all. Those that lived only briefly share one by their lifetime alone.
type Cohort struct {
	BornFrom time.Duration `field:"1"`
	BornTo   time.Duration `field:"2"`
	DiedFrom time.Duration `field:"3"` // 0 for the living, as are DiedTo and Longest
	DiedTo   time.Duration `field:"4"`
	Longest  time.Duration `field:"5"` // of their lifetimes
	Samples  int64         `field:"6"` // the objects that were seen
	Amount   Amount        `field:"7"` // that they stand for
	Variance uint64        `field:"8"` // of Amount.Bytes
}

// Margin returns the 95% margin of error of an estimate with some variance.
func Margin(variance float64) int64 {
	const deviations = 1.96
	return int64(deviations * math.Sqrt(variance))
}

// Bucket sums up the changes of a level from its first one to its last.
type Bucket struct {
	From     time.Duration `field:"1"`
	To       time.Duration `field:"2"`
	Low      Amount        `field:"3"`
	High     Amount        `field:"4"`
	Last     Amount        `field:"5"`
	Acquired int64         `field:"6"`
	Released int64         `field:"7"`
}

// SampleHistory is the history of one metric, kept in the buckets' Bytes.
type SampleHistory struct {
	Process ID       `field:"1"`
	Metric  Metric   `field:"2"`
	History []Bucket `field:"3"`
	Cgroup  ID       `field:"4"`
	Device  ID       `field:"5"`
}
