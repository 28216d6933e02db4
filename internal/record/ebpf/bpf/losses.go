package bpf

import "errors"

// Lost counts the records that could not be made.
type Lost struct {
	Calls, Syscalls int64
	Sampled         int64 // calls of the allocator outside its window
}

func lostOf(raw genLosses) Lost {
	return Lost{Calls: int64(raw.Calls), Syscalls: int64(raw.Syscalls), Sampled: int64(raw.Sampled)}
}

// LostBy returns what a process has lost since its exec. That is nothing for one that is not followed.
func (p *Programs) LostBy(pid int) Lost {
	var process genProcess
	_ = p.collection.Maps[genMapProcesses].Lookup(uint32(pid), &process)
	return lostOf(process.Lost)
}

// Losses is what all processes together have lost since the start. Sampled calls are not counted.
type Losses struct {
	Lost
	Lifecycle int64 // records of forks, execs and the like, and processes that could not be followed
}

// Losses reads the counters.
func (p *Programs) Losses() (Losses, error) {
	var err error
	read := func(counter genCounter) int64 {
		var count int64
		err = errors.Join(err, p.collection.Maps[genMapCounters].Lookup(counter, &count))
		return count
	}
	var losses Losses
	losses.Calls = read(genCounterCOUNTER_LOST_CALLS)
	losses.Syscalls = read(genCounterCOUNTER_LOST_SYSCALLS)
	losses.Lifecycle = read(genCounterCOUNTER_LOST_LIFECYCLE) + read(genCounterCOUNTER_LOST_PROCESSES)
	return losses, err
}
