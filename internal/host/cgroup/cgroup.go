// Package cgroup finds a process's control groups and reads their memory and pids controllers, of version 1 or 2.
//
// It needs no privilege, and is safe for concurrent use. The mounts are read once, at the first call.
package cgroup

import (
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
)

// Group is a cgroup in the hierarchy of the memory controller. The zero value is none.
// Values for the same cgroup are equal.
type Group struct {
	Path    string // within its hierarchy
	Version uint8  // 1 or 2
	folder  string // where its files are; empty if the hierarchy is not mounted
}

// Exists reports whether g is a group.
func (g Group) Exists() bool { return g.Version != 0 }

func (g Group) parent() Group {
	return Group{Path: path.Dir(g.Path), Version: g.Version, folder: path.Dir(g.folder)}
}

// Holds reports whether a process is in the group, or in one below it.
func (g Group) Holds(pid int) bool { return host.holds(g, pid) }

// Limiting returns the group with the lowest memory limit among a process's own and those above it; of equals,
// the outermost. With no limit, it is the innermost that counts memory. It may be none.
func Limiting(pid int) Group { return host.limiting(pid) }

// Contains reports whether a process is in a cgroup of any hierarchy, or below it.
// If the group's path starts with a mount point, only that hierarchy counts.
func Contains(group string, pid int) bool { return host.contains(group, pid) }

// machine is a tree of files that has /proc and the mounted hierarchies in it.
type machine struct {
	root   string
	mounts func() []*procfs.MountInfo
}

var host = newMachine("/")

func newMachine(root string) *machine {
	m := &machine{root: root}
	m.mounts = sync.OnceValue(m.readMounts)
	return m
}

func (m *machine) readMounts() []*procfs.MountInfo {
	proc, err := procfs.NewFS(path.Join(m.root, "proc"))
	if err != nil {
		return nil
	}
	mounts, _ := proc.GetMounts()
	return mounts
}

// memberships returns a process's group in each hierarchy, or nothing if it has gone.
func (m *machine) memberships(pid int) []procfs.Cgroup {
	proc, err := procfs.NewFS(path.Join(m.root, "proc"))
	if err != nil {
		return nil
	}
	process, err := proc.Proc(pid)
	if err != nil {
		return nil
	}
	memberships, _ := process.Cgroups()
	return memberships
}

// unifiedHierarchy is the ID of version 2's only hierarchy.
const unifiedHierarchy = 0

// leafOf returns the group that a process is in for a controller, and the folder of the outermost that is mounted.
func (m *machine) leafOf(pid int, controller string) (leaf Group, topFolder string) {
	for _, membership := range m.memberships(pid) {
		// A machine can have both versions, but a controller is in only one.
		if slices.Contains(membership.Controllers, controller) {
			leaf = Group{Path: membership.Path, Version: 1}
			break
		}
		if membership.HierarchyID == unifiedHierarchy {
			leaf = Group{Path: membership.Path, Version: 2}
		}
	}
	for _, mount := range m.mounts() { // a later mount can hide an earlier one
		if mountsController(mount, leaf.Version, controller) && isWithin(leaf.Path, mount.Root) {
			topFolder = path.Join(m.root, mount.MountPoint)
			leaf.folder = path.Join(topFolder, strings.TrimPrefix(leaf.Path, mount.Root))
		}
	}
	return leaf, topFolder
}

// mountsController reports whether a mount is of the hierarchy in which a version has a controller.
func mountsController(mount *procfs.MountInfo, version uint8, controller string) bool {
	switch version {
	case 1:
		_, hasController := mount.SuperOptions[controller]
		return mount.FSType == "cgroup" && hasController
	case 2:
		return mount.FSType == "cgroup2"
	}
	return false
}

// isWithin reports whether a cgroup's path is another, or is below that.
func isWithin(inner, outer string) bool {
	outsideOurNamespace := strings.HasPrefix(inner, "/..")
	return !outsideOurNamespace && strings.HasPrefix(inner+"/", strings.TrimSuffix(outer, "/")+"/")
}

func (m *machine) holds(g Group, pid int) bool {
	leaf, _ := m.leafOf(pid, "memory")
	return isWithin(leaf.Path, g.Path)
}

func (m *machine) limiting(pid int) Group {
	leaf, topFolder := m.leafOf(pid, "memory")
	var chosen Group
	lowest := int64(noLimit)
	for g := leaf; g.folder != ""; g = g.parent() {
		limit, err := g.limit()
		isLowest := limit != noLimit && (lowest == noLimit || limit <= lowest)
		if err == nil && (isLowest || !chosen.Exists()) {
			chosen = g
			lowest = limit
		}
		if g.folder == topFolder {
			break
		}
	}
	return chosen
}

func (m *machine) contains(group string, pid int) bool {
	group = path.Clean("/" + group)
	mount := m.mountAround(group)
	if mount != nil {
		group = path.Join(mount.Root, strings.TrimPrefix(group, mount.MountPoint))
	}
	return slices.ContainsFunc(m.memberships(pid), func(membership procfs.Cgroup) bool {
		hierarchyCounts := mount == nil || mountsHierarchyOf(mount, membership)
		return hierarchyCounts && isWithin(membership.Path, group)
	})
}

// mountAround returns the innermost mount of a hierarchy that has a folder in it, or nil.
func (m *machine) mountAround(folder string) *procfs.MountInfo {
	var innermost *procfs.MountInfo
	for _, mount := range m.mounts() {
		if !strings.HasPrefix(mount.FSType, "cgroup") || !isWithin(folder, mount.MountPoint) {
			continue
		}
		if innermost == nil || len(mount.MountPoint) > len(innermost.MountPoint) {
			innermost = mount
		}
	}
	return innermost
}

func mountsHierarchyOf(mount *procfs.MountInfo, membership procfs.Cgroup) bool {
	if mount.FSType == "cgroup2" && membership.HierarchyID == unifiedHierarchy {
		return true
	}
	return slices.ContainsFunc(membership.Controllers, func(controller string) bool {
		name, value, _ := strings.Cut(controller, "=") // as in name=systemd
		option, found := mount.SuperOptions[name]
		return found && option == value
	})
}
