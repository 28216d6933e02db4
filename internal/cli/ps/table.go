package ps

import (
	"cmp"
	"strconv"

	"github.com/mrtrace/mrtrace/internal/units"
)

// Table is the list for people, as rows of cells. The first row is the header.
func Table(processes []Process) [][]string {
	rows := [][]string{{
		"PID", "USER", "JOB", "RANK",
		"REGIONS", "PINNED", "RESIDENT",
		"MEMLOCK LEFT", "CGROUP LEFT", "COMMAND",
	}}
	for _, p := range processes {
		rows = append(rows, []string{
			strconv.Itoa(p.PID), p.User, cmp.Or(p.Job, "-"), rankCell(p.Rank),
			strconv.Itoa(p.Regions), units.Bytes(p.PinnedBytes), units.Bytes(p.ResidentBytes),
			headroomCell(p.MemlockHeadroom), headroomCell(p.CgroupHeadroom), p.Command,
		})
	}
	return rows
}

func rankCell(rank *int) string {
	if rank == nil {
		return "-"
	}
	return strconv.Itoa(*rank)
}

func headroomCell(bytes int64) string {
	if bytes < 0 {
		return "no limit"
	}
	return units.Bytes(bytes)
}
