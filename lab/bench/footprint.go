//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// cpuTime is what a running process's own threads have used.
func cpuTime(pid int) time.Duration {
	const processClock = 2 // as clock_getcpuclockid makes it
	var spent unix.Timespec
	check(unix.ClockGettime(int32(^pid<<3|processClock), &spent))
	return time.Duration(spent.Nano())
}

// footprint is a tracer's memory, in bytes.
type footprint struct {
	resident int64 // with its program's pages
	private  int64 // the part of that which is not a file's
	kernel   int64 // its BPF maps and programs
}

func (f footprint) total() int64 { return f.resident + f.kernel }

func mebibytes(bytes int64) string { return fmt.Sprintf("%.0f MiB", float64(bytes)/(1<<20)) }

func footprintOf(pid int) (f footprint) {
	isMap := false // which is counted as the kernel's
	for line := range strings.Lines(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))))) {
		switch words := strings.Fields(line); {
		case !strings.HasSuffix(words[0], ":"):
			isMap = strings.Contains(line, "bpf-map")
		case words[0] == "Rss:" && !isMap:
			f.resident += must(strconv.ParseInt(words[1], 10, 64)) << 10
		case words[0] == "Anonymous:":
			f.private += must(strconv.ParseInt(words[1], 10, 64)) << 10
		}
	}
	for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))) {
		text, _ := os.ReadFile(path)
		if _, rest, found := strings.Cut(string(text), "\nmemlock:"); found {
			f.kernel += must(strconv.ParseInt(strings.Fields(rest)[0], 10, 64))
		}
	}
	return f
}

// peakDuring samples a tracer's footprint while something happens.
func peakDuring(pid int, happen func()) (peak footprint) {
	done, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		defer func() { _ = recover() }() // if the tracer has gone, its next use says so
		for {
			if now := footprintOf(pid); now.total() > peak.total() {
				peak = now
			}
			select {
			case <-done:
				return
			case <-time.After(250 * time.Millisecond):
			}
		}
	}()
	happen()
	close(done)
	<-ended
	return peak
}

func childrenOf(pid int) (children []int) {
	for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))) {
		for word := range strings.FieldsSeq(string(must(os.ReadFile(path)))) {
			children = append(children, must(strconv.Atoi(word)))
		}
	}
	return children
}
