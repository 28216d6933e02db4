package proc

import (
	"strconv"
	"strings"
	"syscall"
)

// readText returns what it can of a file in /proc. It makes half the system calls of os.ReadFile.
func readText(path string) string {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer syscall.Close(fd)
	var text strings.Builder
	var buffer [4096]byte
	for {
		n, _ := syscall.Read(fd, buffer[:])
		if n <= 0 {
			return text.String()
		}
		text.Write(buffer[:n])
	}
}

// field returns the first word after a name in a file of "Name: value" lines, or "".
// Such files are read often and for a few fields, whereas procfs parses every line.
func field(text, name string) string {
	rest, isFirst := strings.CutPrefix(text, name+":")
	if !isFirst {
		_, rest, _ = strings.Cut(text, "\n"+name+":")
	}
	rest = strings.TrimLeft(rest, " \t")
	if end := strings.IndexAny(rest, " \t\n"); end >= 0 {
		return rest[:end]
	}
	return rest
}

// numberField returns a decimal field, or 0.
func numberField(text, name string) int64 {
	n, _ := strconv.ParseInt(field(text, name), 10, 64)
	return n
}

// sizeField returns in bytes a field that is in kB, or 0.
func sizeField(text, name string) int64 { return numberField(text, name) << 10 }
