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
)

// usage is what a command printed and took.
type usage struct {
	output     string
	elapsed    time.Duration
	cpu        time.Duration
	peakMemory int64 // resident, in bytes
}

// measure runs a command that must succeed.
func measure(command *exec.Cmd) (usage, error) {
	var stderr strings.Builder
	command.Stderr = &stderr
	began := time.Now()
	output, err := command.Output()
	if err != nil {
		return usage{}, fmt.Errorf("%s: %w\n%s", command, err, &stderr)
	}
	state := command.ProcessState
	return usage{string(output), time.Since(began), state.UserTime() + state.SystemTime(), state.SysUsage().(*syscall.Rusage).Maxrss << 10}, nil
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }
