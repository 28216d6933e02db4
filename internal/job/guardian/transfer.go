package guardian

import (
	"golang.org/x/sys/unix"
)

// piecesLeft returns the calls that finish a transfer, if it is one that only a signal ends early.
func piecesLeft(pid, tid int, number int64, arguments [6]uint64, done uint64) (pieces []piece) {
	const mostBuffers = 1024
	fd, buffers, flags := arguments[0], arguments[1:3], uint64(0) // buffers is pairs of address and length
	switch number {
	case unix.SYS_WRITE:
	case unix.SYS_SENDTO, unix.SYS_RECVFROM:
		flags = arguments[3]
	case unix.SYS_WRITEV:
		number, buffers = unix.SYS_WRITE, peekWords(tid, arguments[1], 2*int(min(arguments[2], mostBuffers)))
	case unix.SYS_SENDMSG:
		const vector, count, words = 2, 3, 4 // in struct msghdr
		header := peekWords(tid, arguments[1], words)
		if header == nil {
			return nil
		}
		number, flags, buffers = unix.SYS_SENDTO, arguments[2], peekWords(tid, header[vector], 2*int(min(header[count], mostBuffers)))
	default:
		return nil
	}
	if flags&(unix.MSG_DONTWAIT|unix.MSG_PEEK|unix.MSG_OOB) != 0 || number == unix.SYS_RECVFROM && flags&unix.MSG_WAITALL == 0 {
		return nil
	}
	for ; len(buffers) >= 2; buffers = buffers[2:] {
		skipped := min(done, buffers[1])
		if done -= skipped; skipped < buffers[1] {
			pieces = append(pieces, piece{number, [6]uint64{fd, buffers[0] + skipped, buffers[1] - skipped, flags}})
		}
	}
	if len(pieces) == 0 || !isBlockingStream(pid, int(fd)) {
		return nil
	}
	return pieces
}

// isBlockingStream leaves out files and datagrams, where a short count has other causes.
func isBlockingStream(pid, theirs int) bool {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(process)
	fd, err := unix.PidfdGetfd(process, theirs, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); err != nil || flags&unix.O_NONBLOCK != 0 || unix.Fstat(fd, &info) != nil {
		return false
	}
	if sort, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE); err == nil {
		return sort == unix.SOCK_STREAM
	}
	_, notTerminal := unix.IoctlGetTermios(fd, unix.TCGETS)
	return info.Mode&unix.S_IFMT == unix.S_IFIFO || notTerminal == nil
}
