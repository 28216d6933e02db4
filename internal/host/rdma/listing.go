// Package rdma asks the kernel, over RDMA netlink, which memory regions and queues exist and whose they are.
// It gives what `rdma resource show` does.
package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/mrtrace/mrtrace/internal/host/proc"
)

// Region is a memory region that a process registered.
// Two listings give equal values for a region that has not changed.
type Region struct {
	Device     string
	Number     uint32 // the kernel's, which it soon gives out again
	LKey, RKey uint32
	Length     uint64 // 0 where the driver does not keep it
	OnDemand   bool   // only mlx5 tells, but for a region of all memory

	domain domainID // helps to tell the region from an earlier one with its Number
}

// Bytes returns the size of the memory that the region pins.
func (r Region) Bytes() int64 {
	if r.OnDemand {
		return 0
	}
	return int64(r.Length)
}

// Resources is what one process has on all devices.
type Resources struct {
	Regions                               []Region
	QueuePairs, CompletionQueues, Domains int64
}

// Bytes returns the size of the memory that all the regions pin.
func (h Resources) Bytes() int64 {
	var total int64
	for _, region := range h.Regions {
		total += region.Bytes()
	}
	return total
}

// Listing is what processes have on the machine's devices.
type Listing struct {
	// Devices has the number of regions on each device, the kernel's own among them.
	Devices map[string]int64
	// ByProcess is by pid, which is 0 where the maker is not known.
	ByProcess map[int]Resources
	// LacksKeys says that the regions have only their numbers, as keys take CAP_NET_ADMIN.
	LacksKeys bool
}

func newListing() *Listing {
	return &Listing{Devices: map[string]int64{}, ByProcess: map[int]Resources{}}
}

// List asks the kernel for a listing, which is empty on a machine with no RDMA device.
// It needs no privilege. It makes several requests, so the listing is not of one instant.
func List() (*Listing, error) {
	// Opening the socket would load the RDMA modules on a machine that has no use for them.
	if devices, _ := os.ReadDir("/sys/class/infiniband"); len(devices) == 0 {
		return newListing(), nil
	}
	conn, err := netlink.Dial(unix.NETLINK_RDMA, nil)
	if err != nil {
		return nil, fmt.Errorf("opening RDMA netlink: %w", err)
	}
	defer conn.Close()
	return list(conn, func(thread int) int { return proc.Task(thread).PID() })
}

// lister builds one Listing.
type lister struct {
	conn    executor
	findPID func(thread int) int
	pids    map[int]int // findPID's answers
	listing *Listing
}

// list builds a listing. findPID returns a thread's process, or 0.
func list(conn executor, findPID func(thread int) int) (*Listing, error) {
	devices, err := dumpDevices(conn)
	if err != nil {
		return nil, fmt.Errorf("listing RDMA devices: %w", err)
	}
	l := lister{conn: conn, findPID: findPID, pids: map[int]int{}, listing: newListing()}
	for _, device := range devices {
		if err := l.addDevice(device); err != nil {
			return nil, fmt.Errorf("listing the regions of %s: %w", device.name, err)
		}
	}
	return l.listing, nil
}

func (l *lister) addDevice(d device) error {
	regions, regionsErr := dumpResources(l.conn, d, cmdResMRGet, attrResMR)
	domains, domainsErr := dumpResources(l.conn, d, cmdResPDGet, attrResPD)
	queuePairs, queuePairsErr := dumpResources(l.conn, d, cmdResQPGet, attrResQP)
	completionQueues, completionQueuesErr := dumpResources(l.conn, d, cmdResCQGet, attrResCQ)
	if err := errors.Join(regionsErr, domainsErr, queuePairsErr, completionQueuesErr); err != nil {
		return err
	}

	// What a thread made that has ended since belongs to the maker of its domain.
	domainMakers := map[domainID]int{}
	for _, domain := range domains {
		if domain.domain != noDomain {
			domainMakers[domain.domain] = domain.thread
		}
	}
	addToOwners := func(resources []resource, add func(*Resources, resource)) {
		for _, r := range resources {
			if r.isKernels {
				continue
			}
			pid := l.pidOf(cmp.Or(r.thread, domainMakers[r.domain]))
			held := l.listing.ByProcess[pid]
			add(&held, r)
			l.listing.ByProcess[pid] = held
		}
	}
	addToOwners(domains, func(held *Resources, _ resource) { held.Domains++ })
	addToOwners(queuePairs, func(held *Resources, _ resource) { held.QueuePairs++ })
	addToOwners(completionQueues, func(held *Resources, _ resource) { held.CompletionQueues++ })
	addToOwners(regions, func(held *Resources, r resource) {
		held.Regions = append(held.Regions, newRegion(d, r))
		if !r.hasKeys {
			l.listing.LacksKeys = true
		}
	})
	l.listing.Devices[d.name] = int64(len(regions))
	return nil
}

func (l *lister) pidOf(thread int) int {
	pid, known := l.pids[thread]
	if !known {
		pid = l.findPID(thread)
		l.pids[thread] = pid
	}
	return pid
}

func newRegion(d device, r resource) Region {
	coversAllMemory := r.length == math.MaxUint64
	return Region{
		Device:   d.name,
		Number:   r.regionNumber,
		LKey:     r.lkey,
		RKey:     r.rkey,
		Length:   r.length,
		OnDemand: r.onDemand || coversAllMemory,
		domain:   r.domain,
	}
}
