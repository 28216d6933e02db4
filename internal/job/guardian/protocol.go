package guardian

import (
	"encoding/binary"
	"io"
)

// The descriptors that the guardian inherits.
const (
	socketFD = 3
	holdsFD  = 4
)

// Request is a message from the guardian. Mrtrace answers one by sending it back.
type Request struct {
	Topic Topic
	// Value is a thread id, a signal or an errno, as the topic says.
	Value int32
	// Serial numbers the requests that hold a thread, from 1.
	Serial uint64
}

// Topic is what a Request is about.
type Topic int32

// The topics. The first two hold the thread Value until they are answered, or for [Patience].
const (
	CatchUp       Topic = iota // handle the records that are in the ring
	ThreadExiting              // the thread is about to end while its process goes on
	SawSignal                  // the signal Value was sent to the whole process group
	Changed                    // the thread Value has been seized or let go, as mrtrace asked
	Unchanged                  // or it has not
	seize                      // from mrtrace: put the thread Value under ptrace
	letGo                      // from mrtrace: take it out again
	started                    // Value is 0, or the errno with which ptrace was refused
	dismissed                  // from mrtrace: its programs hold no more threads
)

func send(to io.Writer, r Request) error { return binary.Write(to, binary.NativeEndian, r) }

func receive(from io.Reader) (Request, error) {
	var r Request
	err := binary.Read(from, binary.NativeEndian, &r)
	return r, err
}
