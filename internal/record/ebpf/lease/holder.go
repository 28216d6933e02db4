package lease

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// held is one lease in the holder.
type held struct {
	descriptors []int
	deadline    time.Duration
}

// Main is the holder. It returns once mrtrace has closed its socket, or has gone.
func Main([]string) error {
	_ = os.WriteFile("/proc/self/comm", []byte(Name), 0) // for ps, and for other tracers to leave it alone
	leases := map[ID]*held{}
	var closing sync.WaitGroup
	var err error
	for err == nil {
		err = receive(leases, timeToWait(leases))
		for id, l := range leases {
			if err != nil || l.deadline <= now() {
				delete(leases, id)
				closing.Go(func() { closeInOrder(l.descriptors) })
			}
		}
	}
	closing.Wait()
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func timeToWait(leases map[ID]*held) time.Duration {
	wait := time.Hour
	for _, l := range leases {
		wait = min(wait, l.deadline-now())
	}
	return max(wait, 0)
}

// receive applies the next message, if one comes in time.
func receive(leases map[ID]*held, wait time.Duration) error {
	timeout := unix.NsecToTimespec(int64(wait))
	ready, err := unix.Ppoll([]unix.PollFd{{Fd: socketFD, Events: unix.POLLIN}}, &timeout, nil)
	if errors.Is(err, unix.EINTR) {
		return nil
	}
	if err != nil || ready == 0 {
		return err
	}

	const descriptorSize = 4
	message := make([]byte, messageSize)
	control := make([]byte, unix.CmsgSpace(mostDescriptors*descriptorSize))
	size, controlSize, _, _, err := unix.Recvmsg(socketFD, message, control, 0)
	if err != nil {
		return err
	}
	if size < messageSize {
		return io.EOF
	}
	id := ID(binary.NativeEndian.Uint64(message))
	if leases[id] == nil {
		leases[id] = &held{}
	}
	l := leases[id]
	l.deadline = time.Duration(binary.NativeEndian.Uint64(message[8:]))
	parts, err := unix.ParseSocketControlMessage(control[:controlSize])
	for i := range parts {
		descriptors, _ := unix.ParseUnixRights(&parts[i])
		l.descriptors = append(l.descriptors, descriptors...)
	}
	return err
}

// closeInOrder closes a few at a time, since closing a probe waits for a grace period of the kernel.
func closeInOrder(descriptors []int) {
	const atOnce = 8
	for some := range slices.Chunk(descriptors, atOnce) {
		var closing sync.WaitGroup
		for _, fd := range some {
			closing.Go(func() { _ = unix.Close(fd) })
		}
		closing.Wait()
	}
}

func now() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t)
	return time.Duration(t.Nano())
}
