package preload

import (
	"sync/atomic"

	"github.com/mrtrace/mrtrace/internal/record"
)

// segments knows the files in memory that the processes have mapped. Such a file counts for the first that maps it.
type segments struct {
	streams map[*record.Process]*stream
	mapped  map[uint64]bool // by inode
}

// wasMapped takes a process's mmap of such a file, and reports whether there was an earlier one.
func (s *segments) wasMapped(c *call, by *stream) bool {
	const mostRemembered = 1 << 16
	if s.mapped[c.inode] {
		return true
	}
	// The processes are read one after another, so the first may be yet to come.
	for _, other := range s.streams {
		if other != by && other.hasUnreadMapping(c.inode, c.ended) {
			return true
		}
	}
	if s.mapped == nil || len(s.mapped) >= mostRemembered {
		s.mapped = map[uint64]bool{}
	}
	s.mapped[c.inode] = true
	return false
}

func (s *stream) hasUnreadMapping(inode, before uint64) bool {
	first, count := splitRing(atomic.LoadUint64(&s.memory.header.ring))
	for i := range min(count, callCount) {
		c := &s.memory.calls[(first+i)%callCount]
		ended := atomic.LoadUint64(&c.ended)
		if 0 < ended && ended < before && c.sort == sortSyscall && c.inode == inode {
			return true
		}
	}
	return false
}
