package launch

import (
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// WitnessName is the program name of the witness, for where there is no guardian to be one.
const WitnessName = "mrt-witness"

// Witness starts a process that tells the relay of the group's signals, and returns a function that ends it.
func (r *Relay) Witness() (stop func()) {
	witness := &exec.Cmd{Path: "/proc/self/exe", Args: []string{WitnessName}}
	life, lifeErr := witness.StdinPipe()
	seen, seenErr := witness.StdoutPipe()
	number := make([]byte, 1)
	if lifeErr != nil || seenErr != nil || witness.Start() != nil {
		return func() {}
	}
	_, err := seen.Read(number) // it is listening
	r.SetWitnessed(err == nil)
	go func() {
		defer r.SetWitnessed(false)
		for {
			if _, err := seen.Read(number); err != nil {
				return
			}
			r.GroupGot(syscall.Signal(number[0]))
		}
	}()
	return func() {
		_ = life.Close()
		_ = witness.Wait()
	}
}

// WitnessMain is that process. It writes each signal's number, and ends with its standard input.
func WitnessMain([]string) error {
	seen := make(chan os.Signal, 64)
	signal.Notify(seen, Relayed...)
	signal.Ignore(syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	go func() {
		_, _ = os.Stdout.Write([]byte{0})
		for s := range seen {
			_, _ = os.Stdout.Write([]byte{byte(s.(syscall.Signal))})
		}
	}()
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}
