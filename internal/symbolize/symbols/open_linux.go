package symbols

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// openPlain looks before it opens. The traced user can put anything at the path, at
// any moment, and opening a device or a pipe could block or act.
func openPlain(path string) (*os.File, error) {
	handle, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	if err := checkPlain(handle.Stat()); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", handle.Fd()), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if os.IsNotExist(err) { // there is no /proc, so this is no tracer
		return os.Open(path)
	}
	return file, err
}
