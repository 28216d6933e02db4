package calls

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/record"
)

// A shared segment counts once on a node, for the process that made it. The others only borrow it.

// sharedSegment is one of System V shared memory.
type sharedSegment struct{ id, size uint64 }

// borrowsFile reports whether a shared mapping is of a file that another process mapped first.
func (h *Host) borrowsFile(call *Syscall) bool {
	const mostRemembered = 4096
	if call.WasMapped {
		return !h.ownFiles[call.Inode]
	}
	if h.ownFiles == nil || len(h.ownFiles) >= mostRemembered {
		h.ownFiles = map[uint64]bool{}
	}
	h.ownFiles[call.Inode] = true
	return false
}

// borrowsSegment reports whether another process has made a System V segment, and more than one has it attached.
func borrowsSegment(p *record.Process, id, size uint64) bool {
	var segment unix.SysvShmDesc
	if _, err := unix.SysvShmCtl(int(id), unix.IPC_STAT, &segment); err != nil {
		return false
	}
	// The job can be in another IPC namespace, whose numbers are not ours.
	isSame := max(segment.Segsz, size)-min(segment.Segsz, size) < uint64(unix.Getpagesize())
	return isSame && int(segment.Cpid) != p.PID && segment.Nattch > 1
}

// segmentSize finds what shmat does not say. A segment that has been detached already gives 0.
func (h *Host) segmentSize(p *record.Process, id, address uint64) uint64 {
	if last := h.lastSegment; last.id == id && last.size > 0 {
		return last.size
	}
	shared, _ := p.Thread.Mappings(func(permissions string) bool { return strings.HasSuffix(permissions, "s") })
	for _, m := range shared {
		if m.Start == address && m.Inode == id {
			return m.End - m.Start
		}
	}
	return 0
}
