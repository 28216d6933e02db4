package guardian

import "golang.org/x/sys/unix"

// transfer is a system call that moves bytes, in a form that can be carried on one buffer at a time.
type transfer struct {
	number  int64 // of the call for a single buffer: write, sendto or recvfrom
	fd      uint64
	flags   uint64
	buffers []buffer
}

type buffer struct{ address, length uint64 }

// piecesLeft returns the calls that finish a transfer of which some bytes are done, if it is one
// that only a signal ends early.
func (t *tracee) piecesLeft(call systemCall, done uint64) []systemCall {
	whole, isTransfer := transferOf(t.tid, call)
	if !isTransfer || !whole.waitsForAll() {
		return nil
	}
	pieces := whole.piecesAfter(done)
	if len(pieces) == 0 || !isBlockingStream(t.pid, int(whole.fd)) {
		return nil
	}
	return pieces
}

// transferOf reads the arguments of a stopped thread's call.
func transferOf(tid int, call systemCall) (tr transfer, isTransfer bool) {
	arguments := call.arguments
	tr = transfer{number: call.number, fd: arguments[0]}
	switch call.number {
	case unix.SYS_WRITE:
		tr.buffers = []buffer{{arguments[1], arguments[2]}}
	case unix.SYS_SENDTO, unix.SYS_RECVFROM:
		tr.buffers = []buffer{{arguments[1], arguments[2]}}
		tr.flags = arguments[3]
	case unix.SYS_WRITEV:
		tr.number = unix.SYS_WRITE
		tr.buffers = peekBuffers(tid, arguments[1], arguments[2])
	case unix.SYS_SENDMSG:
		const iovWord, iovlenWord = 2, 3 // in struct msghdr
		header := peekWords(tid, arguments[1], iovlenWord+1)
		if header == nil {
			return transfer{}, false
		}
		tr.number = unix.SYS_SENDTO
		tr.buffers = peekBuffers(tid, header[iovWord], header[iovlenWord])
		tr.flags = arguments[2]
	default:
		return transfer{}, false
	}
	return tr, true
}

// peekBuffers reads an array of struct iovec.
func peekBuffers(tid int, address, count uint64) []buffer {
	const mostBuffers = 1024 // IOV_MAX
	words := peekWords(tid, address, 2*int(min(count, mostBuffers)))
	var buffers []buffer
	for i := 0; i < len(words); i += 2 {
		buffers = append(buffers, buffer{address: words[i], length: words[i+1]})
	}
	return buffers
}

// waitsForAll reports whether, on a blocking stream, the call goes on until it has moved every byte.
func (tr transfer) waitsForAll() bool {
	if tr.flags&(unix.MSG_DONTWAIT|unix.MSG_PEEK|unix.MSG_OOB) != 0 {
		return false
	}
	return tr.number != unix.SYS_RECVFROM || tr.flags&unix.MSG_WAITALL != 0
}

// piecesAfter returns a call for each buffer that has bytes beyond those that are done.
func (tr transfer) piecesAfter(done uint64) []systemCall {
	var pieces []systemCall
	for _, b := range tr.buffers {
		skipped := min(done, b.length)
		done -= skipped
		if skipped < b.length {
			arguments := [6]uint64{tr.fd, b.address + skipped, b.length - skipped, tr.flags}
			pieces = append(pieces, systemCall{tr.number, arguments})
		}
	}
	return pieces
}

// pieceLength is how many bytes a call from piecesAfter is for.
func pieceLength(piece systemCall) int64 { return int64(piece.arguments[2]) }

// isBlockingStream reports whether a process's descriptor is a pipe, a terminal or a stream socket,
// and blocks. That leaves out files and datagrams, where a short count has other causes.
func isBlockingStream(pid, theirs int) bool {
	fd, err := copyDescriptor(pid, theirs)
	if err != nil {
		return false
	}
	defer unix.Close(fd)

	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_NONBLOCK != 0 {
		return false
	}
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return false
	}
	if socketType, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); err == nil {
		return socketType == unix.SOCK_STREAM
	}
	isPipe := info.Mode&unix.S_IFMT == unix.S_IFIFO
	return isPipe || isTerminal(fd)
}

func copyDescriptor(pid, theirs int) (ours int, err error) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(process)
	return unix.PidfdGetfd(process, theirs, 0)
}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}
