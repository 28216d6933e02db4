package growth

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
)

// The thresholds that the rules share with this package.
const (
	// ShortestLeak is how long growth has to last to be called a leak.
	ShortestLeak = 4500 * time.Millisecond
	// LongestShutdown is how long a job may take from its last work to its end.
	LongestShutdown = 3 * time.Second
	// FewSteps are never a leak, but worth a word.
	FewSteps = 3
	// SmallestHeapLeak is in bytes. Fragmentation alone can add less.
	SmallestHeapLeak = 1 << 20
	// SmallestResidentRise is in bytes, of a process.
	SmallestResidentRise = 2 << 20
	// SmallestCgroupRise is more, as a cgroup can hold processes that are not traced.
	SmallestCgroupRise = 4 << 20
)

// limits has the thresholds of the test on lifetimes. docs/reference/rules.md explains them to users.
var limits = struct {
	// OverdueAge is in lifetimes of the longest-lived released object. Steps and collections vary in length.
	OverdueAge float64
	// StrayShare of the objects that stay may have been released late, and yet not set that lifetime.
	StrayShare float64

	// Among many callers of one site, some look like leaks by chance. So one is judged
	// alone only if it has OwnSamples, or OwnShare of what they all have kept.
	OwnSamples int64
	OwnShare   float64

	// LeakSteps is the number of separate times at which overdue objects must have been born, and
	// DoubtSteps that for a doubt. A pool grows a few times. It is also the least number of real samples.
	LeakSteps, DoubtSteps int
	// Where all objects are seen, a leak has ManyObjects. If they come through half of the run, which a pool's seldom
	// do, it has SomeObjects or lasts for RareLeak. A start-up has many functions that each make one, so all
	// sites together need ThinObjects.
	ManyObjects, SomeObjects, ThinObjects int64
	RareLeak                              time.Duration
	// SmallestPool is the number of objects from which a site is worth a word, even if it does not grow.
	SmallestPool int64
	// LongestPause is a share of the stream. After a longer one another stream begins.
	LongestPause float64
	// What comes at over BurstPace times the usual pace is a set-up or a single buffer, unless it
	// has the leak's own stack, and at most AlikeSize times its size. Then it takes SetUpPace, as a job
	// can slow down that much.
	BurstPace, AlikeSize, SetUpPace float64
	// Unevenness is by how much chance can put a part of a stream, or the whole, above its usual pace.
	Unevenness float64
	// A stream is slowing if its last quarter has less than SlowingHalf of the second, and each has less than
	// SlowingQuarter of the one before. A leak that makes each step of its job longer slows less than that.
	SlowingHalf, SlowingQuarter float64

	// A stream has stopped after StopPauses of its longest pause and the time of a shutdown. That is StopShare
	// of the stream, but in a long one only SlowShutdown or LongStopShare.
	StopPauses, StopShare, LongStopShare float64
	SlowShutdown                         time.Duration
	// It has also stopped if its sites went on for calls that should have left UnlikelyGap objects: e^-7 is 0.1%.
	UnlikelyGap float64
	// A job is idle if it makes its calls at under IdlePace times their earlier pace. If it takes no host memory
	// for LongestIdle times as long as it did, it has more likely loaded its data and is computing.
	IdlePace, LongestIdle float64
	// MixedShare of what a site makes must be released to show that its objects are not meant to stay.
	MixedShare float64
	// DoubtShare is the part of the run that a stream must fill to be worth a doubt, if it is too short for a leak.
	DoubtShare float64
	// ShortestStream is what any burst can take on a busy machine.
	ShortestStream time.Duration
	// Sigmas is how many standard deviations make a difference more than chance.
	Sigmas float64

	// Healthy programs keep a little for ever: interned strings, logs, lazy tables. A leak has at least LeastBytes,
	// LeastBytesPerSecond and LeastResidentShare of the process. EnoughBytes are enough in any case.
	LeastBytes, LeastBytesPerSecond, LeastResidentShare, EnoughBytes float64
	// WeakFactor is how many times as much it takes for a doubt, or for a leak that rests on less than lifetimes.
	WeakFactor float64
	// LeastKernelShare of a leak of EnoughBytes must show in the kernel's totals.
	LeastKernelShare float64
	// LeastTouched of the mappings that pile up must be resident, or they are only reserved.
	LeastTouched float64
	// ResidentLag is about how many pages the kernel's count of resident pages can be behind.
	ResidentLag int64

	// ShortestPlateau is how long a level must last to be one.
	ShortestPlateau time.Duration
	// MostPhases of a level are tried, each after the fall that ends the one before.
	MostPhases int
	// PaceTolerance is the factor within which two measures of one growth agree. PaceSlack, in
	// bytes, is for a few large blocks. Under ClearlyLess of a heap's growth, its keepers explain only a part.
	PaceTolerance, PaceSlack, ClearlyLess float64
	// The blocks that confirm a function in the samples of malloc are WellApart, and at least LeastKept bytes.
	// It has stopped keeping them if it was seen not to for PausesUntilStopped of its longest pause.
	WellApart                     time.Duration
	LeastKept, PausesUntilStopped float64
	// A function that took LeastFinderShare of a heap's steps, and then none, was a set-up.
	// A few steps can't show more than MostFinderShare.
	LeastFinderShare, MostFinderShare float64
	// Loading goes on while libraries come within LoadingPause, or memory grows at LoadingPace times its later pace.
	LoadingPause time.Duration
	LoadingPace  int64

	// A script can run inside its own import. So imports and their like are excused only
	// until StartUpAfterLoad has passed with no library loaded, and for LongestStartUp in all.
	StartUpAfterLoad, LongestStartUp time.Duration
}{
	OverdueAge: 1.5,
	StrayShare: 1.0 / 32,
	OwnSamples: 32,
	OwnShare:   1.0 / 16,

	LeakSteps:      6,
	DoubtSteps:     4,
	ManyObjects:    25,
	SomeObjects:    10,
	ThinObjects:    100,
	RareLeak:       20 * time.Second,
	SmallestPool:   8,
	LongestPause:   0.4,
	BurstPace:      4,
	AlikeSize:      2,
	SetUpPace:      16,
	Unevenness:     1.25,
	SlowingHalf:    0.55,
	SlowingQuarter: 0.85,

	StopPauses:     2,
	StopShare:      1.0 / 6,
	LongStopShare:  1.0 / 20,
	SlowShutdown:   time.Minute,
	UnlikelyGap:    7,
	IdlePace:       1.0 / 4,
	LongestIdle:    4,
	MixedShare:     1.0 / 5,
	DoubtShare:     1.0 / 3,
	ShortestStream: time.Second,
	Sigmas:         3,

	LeastBytes:          64 << 10,
	LeastBytesPerSecond: 2 << 10,
	LeastResidentShare:  1.0 / 1000,
	EnoughBytes:         4 << 20,
	WeakFactor:          4,
	LeastKernelShare:    1.0 / 8,
	LeastTouched:        1.0 / 32,
	ResidentLag:         128,

	ShortestPlateau:    2 * time.Second,
	MostPhases:         4,
	PaceTolerance:      3,
	PaceSlack:          SmallestHeapLeak / 4,
	ClearlyLess:        0.7,
	WellApart:          800 * time.Millisecond,
	LeastKept:          16 << 10,
	PausesUntilStopped: 3,
	LeastFinderShare:   0.5,
	MostFinderShare:    0.9,
	LoadingPause:       2 * time.Second,
	LoadingPace:        2,

	StartUpAfterLoad: time.Minute,
	LongestStartUp:   10 * time.Minute,
}

// leastLeak is the floor, in bytes, of a leak that took some time in a process of some resident size.
func leastLeak(over sites.Period, resident int64) float64 {
	byTime := limits.LeastBytesPerSecond * over.Length().Seconds()
	bySize := limits.LeastResidentShare * float64(resident)
	return min(max(limits.LeastBytes, byTime, bySize), limits.EnoughBytes)
}

// shutdownOf is how long the teardown of a run can take.
func shutdownOf(run time.Duration) time.Duration {
	return max(LongestShutdown, scale(run, limits.StopShare))
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
