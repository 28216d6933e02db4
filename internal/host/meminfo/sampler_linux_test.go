package meminfo

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const selfID = 7

var self = Subject{ID: selfID, Task: proc.Task(os.Getpid())}

// taken is the outcome of one Take.
type taken struct {
	processes map[trace.ID]metrics
	machine   metrics
	cgroups   int // that it defined
}

func take(s *Sampler, now time.Duration, subjects ...Subject) taken {
	result := taken{processes: map[trace.ID]metrics{}}
	for _, record := range s.Take(now, subjects) {
		sample, isSample := record.(*trace.Sample)
		if !isSample {
			result.cgroups++
			continue
		}
		values := metrics{}
		for _, reading := range sample.Readings {
			values[reading.Metric] = reading.Value
		}
		if sample.Process != 0 {
			result.processes[sample.Process] = values
		} else if sample.Cgroup == 0 {
			result.machine = values
		}
	}
	return result
}

func (m metrics) has(metric trace.Metric) bool {
	_, found := m[metric]
	return found
}

func TestTouchedMemoryShowsUnderItsMetric(t *testing.T) {
	const size, slack = 32 << 20, 8 << 20
	for metric, flags := range map[trace.Metric]int{
		trace.MetricAnonymous: unix.MAP_PRIVATE,
		trace.MetricShared:    unix.MAP_SHARED,
	} {
		var s Sampler
		before := take(&s, 0, self).processes[selfID]
		memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_ANON|unix.MAP_POPULATE)
		if err != nil {
			t.Fatal(err)
		}
		after := take(&s, time.Second, self).processes[selfID]
		if growth := after[metric] - before[metric]; growth < size-slack || growth > size+slack {
			t.Errorf("metric %v grew by %d, want about %d", metric, growth, size)
		}
		_ = unix.Munmap(memory)
	}
}

func TestWhatEachSampleHas(t *testing.T) {
	var s Sampler
	gone := Subject{ID: selfID + 1, Task: -1}
	first := take(&s, 0, gone, self)
	if len(first.processes) != 1 || first.processes[selfID].has(trace.MetricData) {
		t.Errorf("the first samples are %v", first.processes)
	}
	if id := first.processes[selfID][trace.MetricCgroup]; id != int64(first.cgroups) {
		t.Errorf("the process is in cgroup %d, and %d are defined", id, first.cgroups)
	}
	if first.machine[trace.MetricMappingLimit] <= 0 || first.machine[trace.MetricMemoryLimit] <= 0 {
		t.Errorf("the machine's first sample is %v", first.machine)
	}

	withMapped := self
	withMapped.WithMapped = true
	second := take(&s, settingsInterval-1, withMapped)
	if second.processes[selfID][trace.MetricData] <= 0 {
		t.Errorf("nothing is mapped in %v", second.processes)
	}
	if second.cgroups != 0 || second.machine.has(trace.MetricMappingLimit) {
		t.Errorf("the second repeats a cgroup or a setting: %+v", second)
	}
	if third := take(&s, settingsInterval); !third.machine.has(trace.MetricMappingLimit) {
		t.Errorf("the settings are not read again: %v", third.machine)
	}
}

func TestOwnFilesAreLeftOut(t *testing.T) {
	s := Sampler{OwnShared: func() int64 { return 1 << 60 }}
	if got := take(&s, 0).machine[trace.MetricShared]; got != 0 {
		t.Errorf("%d bytes are shared", got)
	}
}

func TestRounding(t *testing.T) {
	for _, c := range []struct{ bytes, toStep, toLeadingBits int64 }{
		{0, 0, 0},
		{127, 0, 127},
		{0x2ffff, 0x20000, 0x2f800},
		{0x7fffffff, 0x7fff0000, 0x7f000000},
	} {
		if got := roundToStep(c.bytes); got != c.toStep {
			t.Errorf("%#x to a step is %#x", c.bytes, got)
		}
		if got := roundToLeadingBits(c.bytes); got != c.toLeadingBits {
			t.Errorf("%#x to its leading bits is %#x", c.bytes, got)
		}
	}
}

func TestParseOOMKills(t *testing.T) {
	if got := parseOOMKills("drop_slab 4\noom_kill 12\nnuma_pte_updates 9\n"); got != 12 {
		t.Errorf("got %d", got)
	}
	if got := parseOOMKills("drop_slab 4\n"); got != 0 {
		t.Errorf("a kernel that does not count gives %d", got)
	}
}
