package proc

import (
	"encoding/binary"
	"os"
)

// Memory reads a process's memory. If that could not be opened, each read says why.
type Memory struct {
	file *os.File
	err  error
}

// Memory opens the task's memory, which takes the right to debug it. The caller closes the result.
func (t Task) Memory() Memory {
	file, err := os.Open(t.path("mem"))
	return Memory{file, err}
}

// WritableMemory is Memory for one who also writes.
func (t Task) WritableMemory() Memory {
	file, err := os.OpenFile(t.path("mem"), os.O_RDWR, 0)
	return Memory{file, err}
}

// Write stores data at an address, even in code.
func (m Memory) Write(address uint64, data []byte) error {
	if m.err != nil {
		return m.err
	}
	_, err := m.file.WriteAt(data, int64(address))
	return err
}

// Read fills data from an address, or fails.
func (m Memory) Read(address uint64, data []byte) error {
	if m.err != nil {
		return m.err
	}
	_, err := m.file.ReadAt(data, int64(address))
	return err
}

// Close releases the descriptor, if there is one.
func (m Memory) Close() { _ = m.file.Close() }

// ReadMemory opens the task's memory for one Read.
func (t Task) ReadMemory(address uint64, data []byte) error {
	memory := t.Memory()
	defer memory.Close()
	return memory.Read(address, data)
}

// Pages tells which of a process's pages are resident.
type Pages struct{ *os.File }

// Pages opens the task's page map. The caller closes the result.
func (t Task) Pages() (Pages, error) {
	file, err := os.Open(t.path("pagemap"))
	return Pages{file}, err
}

// The entry that /proc/PID/pagemap has for each page.
const (
	pagemapEntrySize = 8
	pagePresent      = 1 << 63
	pageSwapped      = 1 << 62
	pageOfFile       = 1 << 61 // or of shared memory
)

// IsResident reports whether the page at an address takes memory or swap. A file's page counts only in shared memory.
func (p Pages) IsResident(address uint64, inSharedMemory bool) (bool, error) {
	page := int64(address / uint64(os.Getpagesize()))
	var raw [pagemapEntrySize]byte
	if _, err := p.ReadAt(raw[:], page*pagemapEntrySize); err != nil {
		return false, err
	}
	entry := binary.NativeEndian.Uint64(raw[:])
	takesSpace := entry&(pagePresent|pageSwapped) != 0
	isPageCache := entry&pageOfFile != 0 && !inSharedMemory
	return takesSpace && !isPageCache, nil
}
