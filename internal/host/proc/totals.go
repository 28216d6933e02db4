package proc

import "os"

// Status is a process's memory totals, in bytes, and its number of threads.
type Status struct {
	Anonymous  int64 // resident, swapped out, or in huge pages
	Shared     int64 // resident shared memory
	Cached     int64 // resident pages of files
	Pinned     int64
	Data, Code int64 // mapped, whether resident or not
	Mapped     int64 // all that is
	Threads    int64
}

// Status returns the totals of the task's process. The error is ErrGone if the task has no memory:
// it has ended, or is the kernel's.
func (t Task) Status() (Status, error) { return parseStatus(t.read("status")) }

func parseStatus(text string) (Status, error) {
	if sizeField(text, "VmSize") == 0 {
		return Status{}, ErrGone
	}
	return Status{
		Anonymous: sizeField(text, "RssAnon") + sizeField(text, "VmSwap") + sizeField(text, "HugetlbPages"),
		Shared:    sizeField(text, "RssShmem"),
		Cached:    sizeField(text, "RssFile"),
		Pinned:    sizeField(text, "VmPin"),
		Data:      sizeField(text, "VmData"),
		Code:      sizeField(text, "VmLib"),
		Mapped:    sizeField(text, "VmSize"),
		Threads:   numberField(text, "Threads"),
	}, nil
}

// Written returns the bytes that the task's process, and the children that it has waited for, have written.
func (t Task) Written() int64 { return numberField(t.read("io"), "wchar") }

// Private returns the bytes of memory that have been written and that no other process shares.
// It is slow, as the kernel walks the page tables.
func (t Task) Private() (int64, error) {
	text, err := os.ReadFile(t.path("smaps_rollup"))
	return sizeField(string(text), "Private_Dirty"), err
}

// MachineMemory is the machine's totals, in bytes.
type MachineMemory struct{ Total, Available, Shared int64 }

// Machine returns the machine's totals, or zeros if they can't be read.
func Machine() MachineMemory { return parseMeminfo(readText("/proc/meminfo")) }

func parseMeminfo(text string) MachineMemory {
	return MachineMemory{
		Total:     sizeField(text, "MemTotal"),
		Available: sizeField(text, "MemAvailable"),
		Shared:    sizeField(text, "Shmem"),
	}
}
