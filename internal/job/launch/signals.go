package launch

import (
	"debug/elf"
	"encoding/binary"
	"os"
	"os/signal"
	"reflect"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	lastSignal    = 64
	ignoreHandler = 1 // SIG_IGN
	wordSize      = 8 // of a handler, and of a set of signals
)

// signalState is what a program inherits. Each set has a signalBit for each of its signals.
type signalState struct {
	Ignored, Blocked uint64
}

func signalBit(number int) uint64 { return 1 << (number - 1) }

// signalsAtStart returns the state that mrtrace was started with. Go installs
// handlers and unblocks signals before main runs, and offers no way to ask what
// was there, so this reads the runtime's own copy. In a binary that was stripped
// of its symbols, it can tell only what Go left alone.
func signalsAtStart() signalState {
	handlers := make([]byte, wordSize*(lastSignal+1)) // by signal number
	mask := make([]byte, wordSize)
	found := readRuntimeVariables(map[string][]byte{"runtime.fwdSig": handlers, "runtime.initSigmask": mask})

	state := signalState{Blocked: binary.NativeEndian.Uint64(mask)}
	if !found {
		state.Blocked = blockedNow()
	}
	for number := 1; number <= lastSignal; number++ {
		wasIgnored := binary.NativeEndian.Uint64(handlers[wordSize*number:]) == ignoreHandler
		if wasIgnored || signal.Ignored(syscall.Signal(number)) {
			state.Ignored |= signalBit(number)
		}
	}
	return state
}

func blockedNow() uint64 {
	var blocked unix.Sigset_t
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, nil, &blocked)
	return blocked.Val[0]
}

// readRuntimeVariables copies this process's variables, by name, into buffers of their exact sizes.
func readRuntimeVariables(variables map[string][]byte) (ok bool) {
	addresses, ok := findVariables(variables)
	if !ok {
		return false
	}
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return false
	}
	defer memory.Close()
	for name, into := range variables {
		if _, err := memory.ReadAt(into, int64(addresses[name])); err != nil {
			return false
		}
	}
	return true
}

// findVariables looks them up in the executable's symbols.
func findVariables(variables map[string][]byte) (addresses map[string]uint64, ok bool) {
	self, err := elf.Open("/proc/self/exe")
	if err != nil {
		return nil, false
	}
	defer self.Close()
	symbols, _ := self.Symbols()

	// A function whose address is known shows where the executable was loaded.
	const landmark = "runtime.GC"
	var bias uint64
	hasBias := false
	addresses = map[string]uint64{}
	for _, symbol := range symbols {
		if symbol.Name == landmark {
			bias = uint64(reflect.ValueOf(runtime.GC).Pointer()) - symbol.Value
			hasBias = true
		}
		if into, wanted := variables[symbol.Name]; wanted && symbol.Size == uint64(len(into)) {
			addresses[symbol.Name] = symbol.Value
		}
	}
	for name := range addresses {
		addresses[name] += bias
	}
	return addresses, hasBias && len(addresses) == len(variables)
}

// restore goes behind the runtime's back, so only exec may follow it.
func (s signalState) restore() {
	for number := 1; number <= lastSignal; number++ {
		if s.Ignored&signalBit(number) != 0 {
			ignoreInKernel(number)
		}
	}
	var blocked unix.Sigset_t
	blocked.Val[0] = s.Blocked
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &blocked, nil)
}

func ignoreInKernel(number int) {
	action := struct{ handler, flags, restorer, mask uint64 }{handler: ignoreHandler} // struct sigaction
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION,
		uintptr(number), uintptr(unsafe.Pointer(&action)), 0, unsafe.Sizeof(action.mask), 0, 0)
}
