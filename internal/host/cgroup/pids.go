package cgroup

// TaskGroup is a cgroup that limits the number of processes and threads in it.
// The zero value is none. Values for the same cgroup are equal.
type TaskGroup struct{ folder string }

// LimitingTasks returns the group with the least room for more tasks, among a process's own and those above it.
// It is none if none of them has a limit.
func LimitingTasks(pid int) TaskGroup { return host.limitingTasks(pid) }

// Room returns the group's pids.max, and how many more tasks that allows.
func (g TaskGroup) Room() (limit, room int64, isLimited bool) {
	if g.folder == "" {
		return 0, 0, false
	}
	files := Group{folder: g.folder}
	limit, err := files.readNumber("pids.max")
	if err != nil || limit == noLimit {
		return 0, 0, false
	}
	current, err := files.readNumber("pids.current")
	return limit, max(limit-current, 0), err == nil
}

func (m *machine) limitingTasks(pid int) (chosen TaskGroup) {
	leaf, topFolder := m.leafOf(pid, "pids")
	var least int64
	for g := leaf; g.folder != ""; g = g.parent() {
		candidate := TaskGroup{g.folder}
		_, room, isLimited := candidate.Room()
		if isLimited && (chosen.folder == "" || room < least) {
			chosen = candidate
			least = room
		}
		if g.folder == topFolder {
			break
		}
	}
	return chosen
}
