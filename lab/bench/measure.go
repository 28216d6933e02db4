//go:build linux

package main

import (
	"cmp"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mrtrace/mrtrace/internal/units"
)

// commandCost is what a command took.
type commandCost struct {
	elapsed    time.Duration
	cpu        time.Duration
	peakMemory int64 // resident, in bytes
}

func (c commandCost) String() string {
	return fmt.Sprintf("%.2f s (%.2f s of CPU), %s", c.elapsed.Seconds(), c.cpu.Seconds(), units.Bytes(c.peakMemory))
}

// outputOf runs a command that must succeed.
func outputOf(command *exec.Cmd) []byte {
	var stderr strings.Builder
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		panic(fmt.Errorf("%s: %w\n%s", command, err, &stderr))
	}
	return output
}

// costOf runs a command that must succeed.
func costOf(command *exec.Cmd) commandCost {
	began := time.Now()
	outputOf(command)
	state := command.ProcessState
	return commandCost{
		elapsed:    time.Since(began),
		cpu:        state.UserTime() + state.SystemTime(),
		peakMemory: state.SysUsage().(*syscall.Rusage).Maxrss << 10,
	}
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

// medianBy returns the item whose key is the median.
func medianBy[T any, K cmp.Ordered](items []T, key func(T) K) T {
	sorted := slices.SortedFunc(slices.Values(items), func(a, b T) int { return cmp.Compare(key(a), key(b)) })
	return sorted[len(sorted)/2]
}
