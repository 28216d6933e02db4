// Package ps lists what processes hold now, as far as the caller may see. It needs no privilege.
package ps

import (
	"cmp"
	"fmt"
	"os/user"
	"slices"
	"strconv"

	"github.com/mrtrace/mrtrace/internal/catalog/jobenv"
	"github.com/mrtrace/mrtrace/internal/host/cgroup"
	"github.com/mrtrace/mrtrace/internal/host/proc"
	"github.com/mrtrace/mrtrace/internal/host/rdma"
	"github.com/mrtrace/mrtrace/internal/job/selector"
)

// Schema is the version of the JSON form.
const Schema = 1

// Listing is the JSON form of the list, whose names never change.
type Listing struct {
	Processes []Process `json:"processes"`
	Schema    int       `json:"schema"`
}

// noLimit is the headroom where there is no limit.
const noLimit = -1

// Process is one line of the list. A headroom is the bytes that a limit leaves, or -1 if there is no limit.
type Process struct {
	PID             int    `json:"pid"`
	User            string `json:"user"`
	Job             string `json:"job"`
	Rank            *int   `json:"rank"`
	Command         string `json:"command"`
	Regions         int    `json:"regions"`
	RegionBytes     int64  `json:"region_bytes"`
	QueuePairs      int64  `json:"queue_pairs"`
	PinnedBytes     int64  `json:"pinned_bytes"`
	ResidentBytes   int64  `json:"resident_bytes"`
	MemlockHeadroom int64  `json:"memlock_headroom"`
	CgroupHeadroom  int64  `json:"cgroup_headroom"`
}

// List returns what a selector finds, sorted by job, rank and pid, and never nil. Unless all is set,
// it keeps only the ranks and those that use RDMA or pin memory. If the kernel does not list RDMA's
// resources, it calls warn and goes on.
func List(s *selector.Selector, all bool, warn func(string)) ([]Process, error) {
	found, err := s.Find(func(proc.Identity) bool { return false })
	if err != nil {
		return nil, err
	}
	resources, err := rdma.List()
	if err != nil {
		warn(fmt.Sprintf("%v; regions are not counted", err))
		resources = &rdma.Listing{}
	}
	processes := []Process{}
	headrooms := cgroupHeadrooms{}
	for _, identity := range found {
		task := proc.Task(identity.PID)
		status, err := task.Status()
		if err != nil {
			continue // it has ended
		}
		environment, _ := task.Environment() // another user's can't be read
		environment = jobenv.OfProgram(identity.Name, environment)
		rank := jobenv.Rank(environment)
		held := resources.ByProcess[identity.PID]
		isOfInterest := rank != nil || status.Pinned != 0 || held.Domains != 0
		if !all && !isOfInterest {
			continue
		}
		processes = append(processes, Process{
			PID:             identity.PID,
			User:            userName(task.UID()),
			Job:             jobenv.Job(environment),
			Rank:            rank,
			Command:         task.Command(identity.Name),
			Regions:         len(held.Regions),
			RegionBytes:     held.Bytes(),
			QueuePairs:      held.QueuePairs,
			PinnedBytes:     status.Pinned,
			ResidentBytes:   status.Anonymous + status.Shared,
			MemlockHeadroom: headroom(task.MemlockLimit(), status.Pinned),
			CgroupHeadroom:  headrooms.of(identity.PID),
		})
	}
	slices.SortStableFunc(processes, compareProcesses)
	return processes, nil
}

func headroom(limit, used int64) int64 {
	if limit < 0 {
		return noLimit
	}
	return max(limit-used, 0)
}

// cgroupHeadrooms reads each group once, so that its processes show the same figure.
type cgroupHeadrooms map[cgroup.Group]int64

func (h cgroupHeadrooms) of(pid int) int64 {
	group := cgroup.Limiting(pid)
	if known, isKnown := h[group]; isKnown {
		return known
	}
	h[group] = noLimit
	if usage, err := group.Usage(); err == nil && usage.Limit >= 0 {
		h[group] = usage.Headroom
	}
	return h[group]
}

// compareProcesses puts a job's launcher, which has no rank, before its ranks.
func compareProcesses(a, b Process) int {
	rank := func(p Process) int {
		if p.Rank == nil {
			return -1
		}
		return *p.Rank
	}
	return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(rank(a), rank(b)), cmp.Compare(a.PID, b.PID))
}

func userName(uid int) string {
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return account.Username
	}
	return strconv.Itoa(uid)
}
