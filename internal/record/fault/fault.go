// Package fault turns panics into errors. A tracer that crashed would lose the job's exit code,
// so every goroutine that it starts beside a job does its work through Catch.
package fault

import (
	"fmt"
	"runtime/debug"
)

// Catch calls work. If that panics, it returns an error whose text is the panic's value.
// It can't catch the runtime's fatal errors, such as running out of memory or of stack.
func Catch(work func()) (err error) {
	// Memory that is shared with the job can fault, when the machine has no page left for it.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	work()
	return nil
}

// Try is Catch for work that can also fail by itself. A panic's text starts with "internal error".
func Try(work func() error) error {
	var err error
	if panicked := Catch(func() { err = work() }); panicked != nil {
		return fmt.Errorf("internal error: %w", panicked)
	}
	return err
}
