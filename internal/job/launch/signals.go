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

const lastSignal = 64

// signalState is what a program inherits: a bit for each signal, from bit 0 for signal 1.
type signalState struct {
	Ignored, Blocked uint64
}

// signalsAtStart returns the state that mrtrace was started with. Go installs
// handlers and unblocks signals before main runs, and offers no way to ask what
// was there, so this reads the runtime's own copy. In a binary that was stripped
// of its symbols, it can tell only what Go left alone.
func signalsAtStart() (state signalState) {
	handlers, mask := make([]byte, 8*(lastSignal+1)), make([]byte, 8)
	if !readRuntimeVariables(map[string][]byte{"runtime.fwdSig": handlers, "runtime.initSigmask": mask}) {
		var current unix.Sigset_t
		_ = unix.PthreadSigmask(unix.SIG_BLOCK, nil, &current)
		binary.NativeEndian.PutUint64(mask, current.Val[0])
	}
	state.Blocked = binary.NativeEndian.Uint64(mask)
	for number := 1; number <= lastSignal; number++ {
		if binary.NativeEndian.Uint64(handlers[8*number:]) == ignoreHandler || signal.Ignored(syscall.Signal(number)) {
			state.Ignored |= 1 << (number - 1)
		}
	}
	return state
}

func readRuntimeVariables(variables map[string][]byte) bool {
	self, err := elf.Open("/proc/self/exe")
	if err != nil {
		return false
	}
	defer self.Close()
	memory, err := os.Open("/proc/self/mem")
	if err != nil {
		return false
	}
	defer memory.Close()

	symbols, _ := self.Symbols()
	addresses := map[string]uint64{}
	for _, symbol := range symbols {
		if into, wanted := variables[symbol.Name]; wanted && symbol.Size == uint64(len(into)) || symbol.Name == "runtime.GC" {
			addresses[symbol.Name] = symbol.Value
		}
	}
	if len(addresses) != len(variables)+1 {
		return false
	}
	bias := uint64(reflect.ValueOf(runtime.GC).Pointer()) - addresses["runtime.GC"]
	for name, into := range variables {
		if _, err := memory.ReadAt(into, int64(addresses[name]+bias)); err != nil {
			return false
		}
	}
	return true
}

const ignoreHandler = 1 // SIG_IGN

// restore goes behind the runtime's back, so only exec may follow it.
func (s signalState) restore() {
	ignore := struct{ handler, flags, restorer, mask uint64 }{handler: ignoreHandler}
	for number := 1; number <= lastSignal; number++ {
		if s.Ignored&(1<<(number-1)) != 0 {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(number), uintptr(unsafe.Pointer(&ignore)), 0, unsafe.Sizeof(ignore.mask), 0, 0)
		}
	}
	var blocked unix.Sigset_t
	blocked.Val[0] = s.Blocked
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &blocked, nil)
}
