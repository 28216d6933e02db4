package preload

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sharedSize is that of a process's memfd.
const sharedSize = int(unsafe.Sizeof(shared{}))

// memory is a process's memfd, mapped into the tracer. The process can change any of it at any time.
type memory struct {
	*shared
	bytes []byte
	inode uint64
}

// mapMemory takes any descriptor, and fails unless it is a memfd that stays safe to read and write
// whatever its sender does. The descriptor is not needed afterwards.
func mapMemory(fd int) (*memory, error) {
	// This comes first, as it never calls a file system that the sender may be serving.
	const needed = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&needed != needed {
		return nil, errors.New("it is not a sealed memfd")
	}
	// A huge page can be taken away in spite of the seals, and then a read faults.
	var fileSystem unix.Statfs_t
	if err := unix.Fstatfs(fd, &fileSystem); err != nil || fileSystem.Type != unix.TMPFS_MAGIC {
		return nil, errors.New("it is not of ordinary pages")
	}
	var file unix.Stat_t
	if err := unix.Fstat(fd, &file); err != nil || file.Size != int64(sharedSize) {
		return nil, errors.New("it has the wrong size")
	}
	mapped, err := unix.Mmap(fd, 0, sharedSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("it can't be mapped: %w", err)
	}
	m := &memory{shared: (*shared)(unsafe.Pointer(&mapped[0])), bytes: mapped, inode: file.Ino}
	if m.header.magic != sharedMagic || m.header.version != sharedVersion {
		m.close()
		return nil, errors.New("it is not of this version of the library")
	}
	return m, nil
}

// resident is how much of the memory has been touched.
func (m *memory) resident() int64 {
	const smallestPage = 4096
	var pages [(sharedSize + smallestPage - 1) / smallestPage]byte
	start := unsafe.Pointer(m.shared)
	_, _, _ = unix.Syscall(unix.SYS_MINCORE, uintptr(start), uintptr(sharedSize), uintptr(unsafe.Pointer(&pages)))
	var count int64
	for _, page := range pages {
		count += int64(page & 1)
	}
	return count * int64(os.Getpagesize())
}

// close tells the library to only forward from now on, and unmaps the memory.
func (m *memory) close() {
	defer func() { _ = unix.Munmap(m.bytes) }()
	atomic.StoreUint32(&m.header.closed, 1)
}
