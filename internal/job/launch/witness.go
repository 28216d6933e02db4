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

// Witness starts a process that tells the relay of the group's signals, and returns a function that
// ends it. If the process can't be started, the relay does without.
func (r *Relay) Witness() (stop func()) {
	witness := &exec.Cmd{Path: "/proc/self/exe", Args: []string{WitnessName}}
	input, inputErr := witness.StdinPipe()
	reports, outputErr := witness.StdoutPipe()
	if inputErr != nil || outputErr != nil {
		return func() {}
	}
	if err := witness.Start(); err != nil {
		return func() {}
	}
	_, err := readReport(reports) // the first only says that it is listening
	r.SetWitnessed(err == nil)
	go r.takeReports(reports)
	return func() {
		_ = input.Close()
		_ = witness.Wait()
	}
}

func (r *Relay) takeReports(reports io.Reader) {
	defer r.catchPanic()
	defer r.SetWitnessed(false)
	for {
		s, err := readReport(reports)
		if err != nil {
			return
		}
		r.ReportGroupSignal(s)
	}
}

// WitnessMain is that process. It reports each signal that it gets, and ends with its standard input.
func WitnessMain([]string) error {
	received := make(chan os.Signal, signalBacklog)
	signal.Notify(received, Relayed...)
	signal.Ignore(syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	go func() {
		writeReport(0)
		for s := range received {
			writeReport(s.(syscall.Signal))
		}
	}()
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

// writeReport writes a signal's number as one byte.
func writeReport(s syscall.Signal) { _, _ = os.Stdout.Write([]byte{byte(s)}) }

func readReport(from io.Reader) (syscall.Signal, error) {
	var number [1]byte
	_, err := io.ReadFull(from, number[:])
	return syscall.Signal(number[0]), err
}
