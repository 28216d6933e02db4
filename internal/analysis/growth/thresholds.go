package growth

import (
	"time"

	"github.com/mrtrace/mrtrace/internal/analysis/sites"
)

// limits has the thresholds of the test on lifetimes. docs/reference/rules.md explains them to users.
var limits = struct {
	// OverdueAge is in lifetimes of the longest-lived released block. Steps and collections vary in length.
	OverdueAge float64
	// StrayShare of the samples that stay may have been released late, and yet not set that lifetime.
	StrayShare float64

	// Among many callers of one site, some look like leaks by chance. So one is judged
	// alone only if it has OwnSamples, or OwnShare of what they all have kept.
	OwnSamples int64
	OwnShare   float64

	// LeakSteps is the number of separate times at which overdue blocks must have been born, and
	// DoubtSteps that for a doubt. A pool grows a few times. It is also the least number of real samples.
	LeakSteps, DoubtSteps int
	// LongestPause is a share of the stream. After a longer one another stream begins.
	LongestPause float64
	// What comes at over BurstPace times the usual pace is a set-up or a single buffer, unless it
	// has the leak's own stack, and at most AlikeSize times its size. Then it takes SetUpPace, as a job
	// can slow down that much.
	BurstPace, AlikeSize, SetUpPace float64
	// A stream is slowing if its second half has less than SlowingHalf of the first, and its last
	// quarter less than SlowingQuarter of the third. A busy machine seldom does both to a leak.
	SlowingHalf, SlowingQuarter float64

	// A stream has stopped if the work went on for longer than all of LongestShutdown,
	// StopShare of the stream and StopPauses of its longest pause, or for half of the stream.
	StopShare, StopPauses float64
	// DoubtShare is the part of the run that a stream must fill to be worth a doubt, if it is too short for a leak.
	DoubtShare float64
	// ShortestStream is what any burst can take on a busy machine.
	ShortestStream time.Duration

	// Healthy programs keep a little for ever: interned strings, logs, lazy tables. A leak has at least LeastBytes,
	// LeastBytesPerSecond and LeastResidentShare of the process. EnoughBytes are enough in any case.
	LeastBytes, LeastBytesPerSecond, LeastResidentShare, EnoughBytes float64
	// WeakFactor is how many times as much it takes for a doubt, or for a leak that rests on less than lifetimes.
	WeakFactor float64
	// LeastKernelShare of a leak of EnoughBytes must show in the kernel's totals.
	LeastKernelShare float64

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
	LongestPause:   0.4,
	BurstPace:      4,
	AlikeSize:      2,
	SetUpPace:      16,
	SlowingHalf:    0.6,
	SlowingQuarter: 0.85,

	StopShare:      1.0 / 6,
	StopPauses:     1.5,
	DoubtShare:     1.0 / 3,
	ShortestStream: time.Second,

	LeastBytes:          64 << 10,
	LeastBytesPerSecond: 2 << 10,
	LeastResidentShare:  1.0 / 1000,
	EnoughBytes:         4 << 20,
	WeakFactor:          4,
	LeastKernelShare:    1.0 / 8,

	StartUpAfterLoad: time.Minute,
	LongestStartUp:   10 * time.Minute,
}

// leastLeak is the floor, in bytes, of a leak that took some time in a process of some resident size.
func leastLeak(over sites.Period, resident int64) float64 {
	byTime := limits.LeastBytesPerSecond * over.Length().Seconds()
	bySize := limits.LeastResidentShare * float64(resident)
	return min(max(limits.LeastBytes, byTime, bySize), limits.EnoughBytes)
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
