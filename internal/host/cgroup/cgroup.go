// Package cgroup reads the memory controller, of either version.
package cgroup

import (
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
)

// Group is a cgroup. The zero value is none.
type Group struct {
	Path    string // within its hierarchy
	Version uint8
	folder  string
}

// Exists reports whether g is a group.
func (g Group) Exists() bool { return g.Version != 0 }

const noLimit = -1

var mounts = sync.OnceValue(func() []*procfs.MountInfo {
	all, _ := procfs.GetMounts()
	return all
})

// leafOf returns the group that a process is in. Its folder is empty if the hierarchy is not mounted.
func leafOf(pid int) (leaf Group, top string) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return leaf, ""
	}
	memberships, _ := p.Cgroups()
	for _, m := range memberships {
		if slices.Contains(m.Controllers, "memory") {
			leaf = Group{Path: m.Path, Version: 1}
			break
		} else if m.HierarchyID == 0 {
			leaf = Group{Path: m.Path, Version: 2}
		}
	}
	for _, m := range mounts() {
		_, hasMemory := m.SuperOptions["memory"]
		if (leaf.Version == 1 && m.FSType == "cgroup" && hasMemory || leaf.Version == 2 && m.FSType == "cgroup2") && IsWithin(leaf.Path, m.Root) {
			leaf.folder, top = path.Join(m.MountPoint, strings.TrimPrefix(leaf.Path, m.Root)), m.MountPoint
		}
	}
	return leaf, top
}

// IsWithin reports whether a cgroup's path is another, or is below that.
func IsWithin(inner, outer string) bool {
	return !strings.HasPrefix(inner, "/..") && strings.HasPrefix(inner+"/", strings.TrimSuffix(outer, "/")+"/")
}

// Contains reports whether a process is in a cgroup of any hierarchy, or below it. The path can start with the mount point.
func Contains(group string, pid int) bool {
	group, mountPoint := path.Clean("/"+group), ""
	var mount *procfs.MountInfo
	for _, m := range mounts() {
		if strings.HasPrefix(m.FSType, "cgroup") && IsWithin(group, m.MountPoint) && len(m.MountPoint) > len(mountPoint) {
			mount, mountPoint = m, m.MountPoint
		}
	}
	if mount != nil {
		group = path.Join(mount.Root, strings.TrimPrefix(group, mountPoint))
	}
	p, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	memberships, _ := p.Cgroups()
	return slices.ContainsFunc(memberships, func(m procfs.Cgroup) bool {
		isMounted := mount == nil || mount.FSType == "cgroup2" && m.HierarchyID == 0 || slices.ContainsFunc(m.Controllers, func(controller string) bool {
			name, value, _ := strings.Cut(controller, "=")
			option, has := mount.SuperOptions[name]
			return has && option == value
		})
		return isMounted && IsWithin(m.Path, group)
	})
}

// Limiting returns the group with the lowest memory limit among a process's own
// and those above it. With no limit, it is the innermost that counts memory.
func Limiting(pid int) (chosen Group) {
	g, top := leafOf(pid)
	lowest := int64(noLimit)
	for ; g.folder != ""; g.Path, g.folder = path.Dir(g.Path), path.Dir(g.folder) {
		limit, err := g.limit()
		if err == nil && (!chosen.Exists() || limit != noLimit && (lowest == noLimit || limit <= lowest)) {
			chosen, lowest = g, limit
		}
		if g.folder == top {
			break
		}
	}
	return chosen
}

// Holds reports whether a process is in the group, or in one below it.
func (g Group) Holds(pid int) bool {
	leaf, _ := leafOf(pid)
	return IsWithin(leaf.Path, g.Path)
}

func (g Group) number(name string) (int64, error) {
	text, err := os.ReadFile(path.Join(g.folder, name))
	if err != nil {
		return 0, err
	} else if strings.HasPrefix(string(text), "max") {
		return noLimit, nil
	}
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}

var errWholeMachine = errors.New("the root cgroup is the whole machine")

func (g Group) limit() (int64, error) {
	if g.Version == 2 {
		return g.number("memory.max")
	}
	if _, err := os.Stat(path.Join(g.folder, "release_agent")); err == nil {
		return 0, errWholeMachine
	}
	limit, err := g.number("memory.limit_in_bytes")
	if limit >= 1<<62 {
		limit = noLimit
	}
	return limit, err
}

func (g Group) table(name string) (map[string]int64, error) {
	text, err := os.ReadFile(path.Join(g.folder, name))
	values := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		values[key], _ = strconv.ParseInt(value, 10, 64)
	}
	return values, err
}

// Usage is a group's memory with that of the groups below it, in bytes.
type Usage struct {
	Anonymous, Shared, Cached int64
	Kernel                    int64 // with version 2, only what can't be reclaimed
	Limit                     int64 // -1 if there is none
	Headroom                  int64 // below the limit, once the cache has given way
}

// Usage reads the group's totals.
func (g Group) Usage() (u Usage, err error) {
	if !g.Exists() {
		return u, errWholeMachine
	}
	stat, err := g.table("memory.stat")
	if err != nil {
		return u, err
	}
	if g.Version == 1 {
		u = Usage{Anonymous: stat["total_rss"], Shared: stat["total_shmem"], Cached: stat["total_cache"] - stat["total_shmem"]}
		u.Kernel, _ = g.number("memory.kmem.usage_in_bytes")
	} else {
		u = Usage{Anonymous: stat["anon"], Shared: stat["shmem"], Cached: stat["file"] - stat["shmem"]}
		// Kernels before 5.18 give only the parts.
		parts := stat["slab_unreclaimable"] + stat["kernel_stack"] + stat["pagetables"] + stat["percpu"]
		u.Kernel = max(stat["kernel"]-stat["slab_reclaimable"], parts) + stat["sock"]
	}
	u.Limit, err = g.limit()
	u.Headroom = max(u.Limit-u.Anonymous-u.Shared-u.Kernel, 0)
	return u, err
}
