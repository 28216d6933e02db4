package proc

import "golang.org/x/sys/unix"

// PeerPID returns the process that connected a unix socket, by its pid in the caller's namespace.
// It is 0 if that process was not the given user's, has no pid there, or can't be found out.
func PeerPID(socket, uid int) int {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || int(peer.Uid) != uid {
		return 0
	}
	return int(peer.Pid)
}
