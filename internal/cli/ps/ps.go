// Package ps lists what processes hold now, as far as the caller may see.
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
	"github.com/mrtrace/mrtrace/internal/units"
)

// Schema is the version of the JSON form.
const Schema = 1

// Listing is the JSON form of the list.
type Listing struct {
	Processes []Process `json:"processes"`
	Schema    int       `json:"schema"`
}

// Process is one line. A headroom of -1 means that there is no limit.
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

// List returns what a selector finds, or only the ranks and those that use RDMA or pin memory.
func List(s *selector.Selector, all bool, warn func(string)) ([]Process, error) {
	found, err := s.Find(func(proc.Identity) bool { return false })
	if err != nil {
		return nil, err
	}
	listing, err := rdma.List()
	if err != nil {
		warn(fmt.Sprintf("%v; regions are not counted", err))
		listing = &rdma.Listing{}
	}
	processes, headrooms := []Process{}, map[cgroup.Group]int64{}
	for _, identity := range found {
		task, held := proc.Task(identity.PID), listing.ByProcess[identity.PID]
		status, err := task.Status()
		environment, _ := task.Environment()
		environment = jobenv.OfProgram(identity.Name, environment)
		if err != nil || !all && jobenv.Rank(environment) == nil && status.Pinned == 0 && held.Domains == 0 {
			continue
		}
		p := Process{
			PID: identity.PID, User: nameOf(task.UID()), Job: jobenv.Job(environment), Rank: jobenv.Rank(environment), Command: task.Command(identity.Name),
			Regions: len(held.Regions), RegionBytes: held.Bytes(), QueuePairs: held.QueuePairs,
			PinnedBytes: status.Pinned, ResidentBytes: status.Anonymous + status.Shared, MemlockHeadroom: task.MemlockLimit(),
		}
		if p.MemlockHeadroom >= 0 {
			p.MemlockHeadroom = max(p.MemlockHeadroom-p.PinnedBytes, 0)
		}
		group := cgroup.Limiting(p.PID)
		if _, known := headrooms[group]; !known {
			headrooms[group] = -1
			if usage, err := group.Usage(); err == nil && usage.Limit >= 0 {
				headrooms[group] = usage.Headroom
			}
		}
		p.CgroupHeadroom = headrooms[group]
		processes = append(processes, p)
	}
	slices.SortStableFunc(processes, func(a, b Process) int {
		return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(*cmp.Or(a.Rank, new(-1)), *cmp.Or(b.Rank, new(-1))), cmp.Compare(a.PID, b.PID))
	})
	return processes, nil
}

func nameOf(uid int) string {
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return account.Username
	}
	return strconv.Itoa(uid)
}

// Table is the list for people, with its header.
func Table(processes []Process) [][]string {
	headroom := func(bytes int64) string {
		if bytes < 0 {
			return "no limit"
		}
		return units.Bytes(bytes)
	}
	rows := [][]string{{"PID", "USER", "JOB", "RANK", "REGIONS", "PINNED", "RESIDENT", "MEMLOCK LEFT", "CGROUP LEFT", "COMMAND"}}
	for _, p := range processes {
		rank := "-"
		if p.Rank != nil {
			rank = strconv.Itoa(*p.Rank)
		}
		rows = append(rows, []string{
			strconv.Itoa(p.PID), p.User, cmp.Or(p.Job, "-"), rank, strconv.Itoa(p.Regions), units.Bytes(p.PinnedBytes), units.Bytes(p.ResidentBytes),
			headroom(p.MemlockHeadroom), headroom(p.CgroupHeadroom), p.Command,
		})
	}
	return rows
}
