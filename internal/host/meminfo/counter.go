package meminfo

import (
	"errors"
	"io/fs"
	"maps"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/cgroup"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/trace"
)

const (
	// listRestFactor is how many times as long as it took to read one of a process's lists the next read waits.
	// So the process's mmap lock is held for at most 2% of the time, however many mappings it has.
	listRestFactor = 50
	// A list is read again after recheckInterval even if nothing shows a change, as when a mapping is split.
	recheckInterval = 5 * time.Second
	// childrenInterval is for a process that had no zombie at the last look.
	childrenInterval = 2 * time.Second
	// A process can't be read for a moment while it starts or ends. After longestDenial it is not to be read at all.
	longestDenial = 2 * time.Second
)

// descriptorTypes are by the start of a descriptor's link. The first that fits is taken.
var descriptorTypes = []struct {
	prefix string
	metric trace.Metric
}{
	{"socket:", trace.MetricSockets},
	{"pipe:", trace.MetricPipes},
	{"anon_inode:[io_uring]", trace.MetricRings},
	{"anon_inode:dmabuf", trace.MetricDevices},
	{"anon_inode:[infiniband", trace.MetricDevices},
	{"anon_inode:", trace.MetricEventDescriptors},
	{"/dmabuf:", trace.MetricDevices},
	{"/dev/shm/", trace.MetricFiles},
	{"/dev/", trace.MetricDevices},
	{"/", trace.MetricFiles},
}

// Counter counts the mappings and zombies of one trace's processes, and their descriptors by type.
// The zero value is ready to use. It is not safe for concurrent use.
type Counter struct {
	processes map[trace.ID]*counted
}

// counted is what is kept of a Subject between counts.
type counted struct {
	descriptors, types, mappings, children list

	hasZombies bool
	lastRead   time.Duration // when it was last seen not to deny a read
	isDenied   bool

	nextGroup time.Duration
	group     cgroup.TaskGroup
}

// Take returns samples of what may have changed, and the subjects that may not be read. Now is the time in the
// trace. It can block on a process's locks. The calling goroutine must be locked to its thread.
func (c *Counter) Take(now time.Duration, subjects []Subject) (samples []*trace.Sample, denied []trace.ID) {
	previous := c.processes
	c.processes = map[trace.ID]*counted{}
	isSubject := map[proc.Task]bool{}
	for _, subject := range subjects {
		isSubject[subject.Task] = true
	}
	rooms := taskRooms{}

	for _, subject := range subjects {
		p := previous[subject.ID]
		if p == nil { // most processes end before the next count, and then they have cost nothing
			c.processes[subject.ID] = &counted{lastRead: now}
			continue
		}
		c.processes[subject.ID] = p
		task := subject.Task
		sizes, err := task.MappedSizes()
		if err != nil {
			continue
		}
		values := metrics{}
		err = errors.Join(p.addDescriptors(values, now, task), p.addMappings(values, now, task, sizes))
		if p.staysDenied(now, err) {
			denied = append(denied, subject.ID)
		}
		p.addZombies(values, now, task, isSubject)
		if now >= p.nextGroup {
			p.group = cgroup.LimitingTasks(int(task))
			p.nextGroup = now + settingsInterval
		}
		rooms.add(values, p.group)
		samples = append(samples, &trace.Sample{Time: now, Process: subject.ID, Readings: values.sorted()})
	}
	return samples, denied
}

func (p *counted) staysDenied(now time.Duration, err error) bool {
	wasDenied := p.isDenied
	p.isDenied = errors.Is(err, fs.ErrPermission)
	if !p.isDenied {
		p.lastRead = now
	}
	return p.isDenied && wasDenied && now-p.lastRead >= longestDenial
}

func (p *counted) addDescriptors(values metrics, now time.Duration, task proc.Task) error {
	var count int64
	isCounted := false
	err := p.descriptors.read(now, func() (err error) {
		count, err = task.CountDescriptors()
		isCounted = err == nil
		return err
	})
	if !isCounted {
		return err
	}
	return p.types.readIfChanged(now, strconv.FormatInt(count, 10), func() error {
		byType := metrics{}
		if err := task.Descriptors(func(target string) { byType[typeOf(target)]++ }); err != nil {
			return err
		}
		for _, row := range descriptorTypes {
			values[row.metric] = byType[row.metric]
		}
		values[trace.MetricDescriptorLimit] = task.DescriptorLimit()
		return nil
	})
}

// typeOf returns 0 for a descriptor of none of the types, such as that of a namespace.
func typeOf(target string) trace.Metric {
	for _, row := range descriptorTypes {
		if strings.HasPrefix(target, row.prefix) {
			return row.metric
		}
	}
	return 0
}

func (p *counted) addMappings(values metrics, now time.Duration, task proc.Task, sizes string) error {
	return p.mappings.readIfChanged(now, sizes, func() error {
		counts, err := task.CountMappings()
		if err != nil {
			return err
		}
		// The list ends early if the process does.
		if _, err := task.MappedSizes(); err != nil {
			return err
		}
		values[trace.MetricAllMappings] = counts.All
		values[trace.MetricFileMappings] = counts.OfFiles
		values[trace.MetricStacks] = counts.Stacks
		return nil
	})
}

func (p *counted) addZombies(values metrics, now time.Duration, task proc.Task, isAlive map[proc.Task]bool) {
	if !p.hasZombies && now < p.children.lastRead+childrenInterval && p.children.lastRead > 0 {
		return
	}
	_ = p.children.read(now, func() error {
		var zombies int64
		for _, pid := range task.Children() {
			if child := proc.Task(pid); !isAlive[child] && child.IsZombie() {
				zombies++
			}
		}
		values[trace.MetricZombies] = zombies
		p.hasZombies = zombies > 0
		return nil
	})
}

// taskRooms reads each cgroup once for all its processes.
type taskRooms map[cgroup.TaskGroup]metrics

func (rooms taskRooms) add(values metrics, group cgroup.TaskGroup) {
	if rooms[group] == nil {
		rooms[group] = metrics{trace.MetricTaskLimit: trace.NoLimit}
		if limit, room, isLimited := group.Room(); isLimited {
			rooms[group] = metrics{trace.MetricTaskLimit: limit, trace.MetricTaskHeadroom: roundToLeadingBits(room)}
		}
	}
	maps.Copy(values, rooms[group])
}

// list spaces out the reads of one of a process's lists, whose cost grows with its length.
type list struct {
	lastRead time.Duration
	rest     time.Duration
	summary  string // as it was at the last read that succeeded
}

// read calls work, unless the list is resting.
func (l *list) read(now time.Duration, work func() error) error {
	if now < l.lastRead+l.rest {
		return nil
	}
	began := threadTime()
	err := work()
	l.lastRead = now
	l.rest = listRestFactor * (threadTime() - began)
	return err
}

// readIfChanged is like read. Summary is something that is cheap to get, and nearly always changes with the list.
func (l *list) readIfChanged(now time.Duration, summary string, work func() error) error {
	if summary == l.summary && now < l.lastRead+recheckInterval {
		return nil
	}
	return l.read(now, func() error {
		err := work()
		if err == nil {
			l.summary = summary
		}
		return err
	})
}

// threadTime is the calling thread's time on a CPU.
func threadTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t)
	return time.Duration(t.Nano())
}
