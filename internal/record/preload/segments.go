package preload

// segments has the inodes of the files in memory that the processes have mapped. Such a file counts for the first
// that maps it.
type segments map[uint64]bool

// wasMapped takes an mmap of such a file, and reports whether there was an earlier one.
func (s segments) wasMapped(inode uint64) bool {
	const mostRemembered = 1 << 16
	if s[inode] {
		return true
	}
	if len(s) >= mostRemembered {
		clear(s)
	}
	s[inode] = true
	return false
}
