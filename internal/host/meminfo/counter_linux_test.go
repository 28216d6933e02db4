package meminfo

import (
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/trace"
)

func TestCountsFollowWhatAProcessOpens(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var counter Counter
	var sampler Sampler
	var now time.Duration
	count := func() metrics {
		now += time.Minute
		values := metrics{}
		self := []Subject{{ID: 1, Task: proc.Task(os.Getpid())}}
		samples, _ := counter.Take(now, self)
		for _, record := range sampler.Take(now, self) {
			if sample, isSample := record.(*trace.Sample); isSample {
				samples = append(samples, sample)
			}
		}
		for _, sample := range samples {
			for _, reading := range sample.Readings {
				values[reading.Metric] = reading.Value
			}
		}
		return values
	}
	child := exec.Command("true")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = child.Wait() }()
	if err := unix.Waitid(unix.P_PID, child.Process.Pid, nil, unix.WEXITED|unix.WNOWAIT, nil); err != nil {
		t.Fatal(err)
	}
	count()
	before := count()

	sockets, _ := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	var pipe [2]int
	_ = unix.Pipe(pipe[:])
	event, _ := unix.Eventfd(0, 0)
	file, _ := unix.Open(os.Args[0], unix.O_RDONLY, 0)
	device, _ := unix.Open(os.DevNull, unix.O_RDONLY, 0)
	for _, descriptor := range []int{sockets[0], sockets[1], pipe[0], pipe[1], event, file, device} {
		defer unix.Close(descriptor)
	}
	mapped, _ := unix.Mmap(file, 0, 4096, unix.PROT_READ, unix.MAP_SHARED)
	defer func() { _ = unix.Munmap(mapped) }()

	after := count()
	for metric, want := range (metrics{
		trace.MetricDescriptors: 7, trace.MetricSockets: 2, trace.MetricPipes: 2, trace.MetricEventDescriptors: 1,
		trace.MetricFiles: 1, trace.MetricDevices: 1, trace.MetricFileMappings: 1,
	}) {
		if got := after[metric] - before[metric]; got != want {
			t.Errorf("metric %d rose by %d, want %d", metric, got, want)
		}
	}
	if after[trace.MetricZombies] != 1 || after[trace.MetricDescriptorLimit] <= 0 {
		t.Errorf("got %v", after)
	}
}

func TestAListIsReadOnlyIfItMayHaveChangedAndHasRested(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const cost = 10 * time.Millisecond
	var l list
	isRead := func(now time.Duration, summary string) (wasRead bool) {
		_ = l.readIfChanged(now, summary, func() error {
			wasRead = true
			for began := threadTime(); threadTime()-began < cost; {
				runtime.Gosched()
			}
			return nil
		})
		return wasRead
	}
	for _, c := range []struct {
		now     time.Duration
		summary string
		want    bool
	}{
		{0, "a", true},
		{listRestFactor * cost / 2, "b", false},
		{recheckInterval / 2, "a", false},
		{recheckInterval / 2, "b", true},
		{2 * recheckInterval, "b", true},
	} {
		if got := isRead(c.now, c.summary); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestOnlyALastingDenialCounts(t *testing.T) {
	var p counted
	if p.staysDenied(time.Minute, fs.ErrPermission) {
		t.Error("one denial counts")
	}
	if !p.staysDenied(2*time.Minute, fs.ErrPermission) {
		t.Error("two denials don't count")
	}
}
