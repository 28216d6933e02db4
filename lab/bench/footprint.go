//go:build linux

package main

import (
	"context"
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
	resident int64 // with its program's pages, and without its mappings of BPF maps
	private  int64 // the part of that which is not a file's
	kernel   int64 // its BPF maps and programs
}

func (f footprint) total() int64 { return f.resident + f.kernel }

func footprintOf(pid int) footprint { return must(readFootprint(pid)) }

// readFootprint fails once the process has ended.
func readFootprint(pid int) (footprint, error) {
	smaps, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))
	if err != nil {
		return footprint{}, err
	}
	f := footprint{kernel: bpfBytes(pid)}
	inBPFMap := false
	for line := range strings.Lines(string(smaps)) {
		words := strings.Fields(line)
		startsMapping := !strings.HasSuffix(words[0], ":")
		switch {
		case startsMapping:
			inBPFMap = strings.Contains(line, "bpf-map")
		case words[0] == "Rss:" && !inBPFMap:
			f.resident += parseInt(words[1]) << 10
		case words[0] == "Anonymous:":
			f.private += parseInt(words[1]) << 10
		}
	}
	return f, nil
}

// bpfBytes is what the kernel says that a process's BPF descriptors hold.
func bpfBytes(pid int) int64 {
	var bytes int64
	for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))) {
		text, _ := os.ReadFile(path) // it may have been closed
		if _, rest, found := strings.Cut(string(text), "\nmemlock:"); found {
			bytes += parseInt(strings.Fields(rest)[0])
		}
	}
	return bytes
}

func parseInt(text string) int64 { return must(strconv.ParseInt(text, 10, 64)) }

// watchPeak samples one figure of a footprint, and gives its peak once the process or the context has ended.
func watchPeak(ctx context.Context, pid int, every time.Duration, bytesOf func(footprint) int64) <-chan int64 {
	result := make(chan int64, 1)
	go func() {
		var peak int64
		defer func() { result <- peak }()
		for {
			now, err := readFootprint(pid)
			if err != nil {
				return
			}
			peak = max(peak, bytesOf(now))
			select {
			case <-ctx.Done():
				return
			case <-time.After(every):
			}
		}
	}()
	return result
}

// peakDuring is the most that a tracer has in all while some work is done.
// If the tracer has gone, its next use says so.
func peakDuring(pid int, work func()) int64 {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	peak := watchPeak(ctx, pid, 250*time.Millisecond, footprint.total)
	work()
	stop()
	return <-peak
}

func childrenOf(pid int) []int {
	var children []int
	for _, path := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))) {
		for word := range strings.FieldsSeq(string(must(os.ReadFile(path)))) {
			children = append(children, must(strconv.Atoi(word)))
		}
	}
	return children
}
