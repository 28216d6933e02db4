package nvsmi

import (
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// nvidia-smi takes the driver's locks, so the tracers of a user take turns, and share each answer through a file.

const (
	leastInterval = time.Second
	// restFactor is how many times its duration passes between the starts of two runs.
	restFactor = 20
)

// turn is the latest run. Its times are the machine's uptime.
type turn struct {
	Began, Next time.Duration
	Totals      *Totals
}

// Query returns an answer from after the call, and may wait long. It fails if nvidia-smi does, or lists no GPU.
func Query() (*Totals, error) { return queryThrough(sharedPath()) }

// Leave removes the file. A tracer that still has a use for it makes another.
func Leave() { _ = os.Remove(sharedPath()) }

// sharedPath is the same for the tracers that would get the same answer. A cgroup can hide GPUs from a job.
func sharedPath() string {
	view := fnv.New64a()
	program, _ := exec.LookPath("nvidia-smi")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	fmt.Fprintln(view, program, namespace)
	devices, _ := filepath.Glob("/dev/nvidia[0-9]*")
	for _, device := range devices {
		fmt.Fprintln(view, device, unix.Access(device, unix.R_OK))
	}
	return fmt.Sprintf("/dev/shm/mrtrace-gpus-%d-%x", os.Geteuid(), view.Sum64())
}

func queryThrough(path string) (*Totals, error) {
	asked := uptime()
	file := openOwn(path)
	if file == nil { // then this tracer takes turns with itself
		totals, err := query()
		time.Sleep((restFactor - 1) * (uptime() - asked))
		return totals, err
	}
	defer file.Close()
	for {
		totals, wait, err := takeTurn(file, asked)
		if wait <= 0 {
			return totals, err
		}
		time.Sleep(wait)
	}
}

// takeTurn gives an answer, or else how long to wait. Nobody waits with the lock, as others' answers may be ready.
func takeTurn(file *os.File, asked time.Duration) (totals *Totals, wait time.Duration, err error) {
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		return nil, 0, err
	}
	defer func() { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) }()
	var last turn
	_ = json.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt64)).Decode(&last) // a new file is empty
	if last.Began >= asked && last.Totals != nil {
		return last.Totals, 0, nil
	}
	if wait := last.Next - uptime(); wait > 0 && wait <= restFactor*patience {
		return nil, wait, nil
	}

	began := uptime()
	totals, err = query()
	next := began + max(leastInterval, restFactor*(uptime()-began))
	text, _ := json.Marshal(turn{Began: began, Next: next, Totals: totals})
	_, _ = file.WriteAt(text, 0) // whatever is left of a longer one follows it, and is not read
	return totals, 0, err
}

// openOwn returns nil unless the file is one that only this user can have written.
func openOwn(path string) *os.File {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return nil
	}
	var status unix.Stat_t
	err = unix.Fstat(int(file.Fd()), &status)
	if err != nil || int(status.Uid) != os.Geteuid() || status.Mode != unix.S_IFREG|0o600 || status.Nlink > 1 {
		_ = file.Close()
		return nil
	}
	return file
}

func uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}
