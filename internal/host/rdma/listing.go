// Package rdma asks the kernel, over RDMA netlink, which memory regions and queues exist and whose they are.
// It gives what `rdma resource show` does.
package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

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

// Lister makes listings, and keeps the queues of one for the next. The zero value is ready.
// It is not safe for concurrent use.
type Lister struct {
	queues map[summaryKey]*queueList
}

// List is for a single listing.
func List() (*Listing, error) { return new(Lister).List() }

// List asks the kernel for a listing, which is empty on a machine with no RDMA device. It needs no privilege.
// It makes several requests, so the listing is not of one instant, and its queues can be those of an earlier one.
func (l *Lister) List() (*Listing, error) {
	// Opening the socket would load the RDMA modules on a machine that has no use for them.
	if devices, _ := os.ReadDir("/sys/class/infiniband"); len(devices) == 0 {
		return newListing(), nil
	}
	conn, err := netlink.Dial(unix.NETLINK_RDMA, nil)
	if err != nil {
		return nil, fmt.Errorf("opening RDMA netlink: %w", err)
	}
	defer conn.Close()
	return l.list(conn, func(thread int) int { return proc.Task(thread).PID() }, time.Now())
}

// builder builds one Listing.
type builder struct {
	*Lister
	conn    executor
	now     time.Time
	summary map[summaryKey]uint64
	findPID func(thread int) int
	pids    map[int]int // findPID's answers
	listing *Listing
}

// list builds a listing. findPID returns a thread's process, or 0.
func (l *Lister) list(conn executor, findPID func(thread int) int, now time.Time) (*Listing, error) {
	devices, err := dumpDevices(conn)
	if err != nil {
		return nil, fmt.Errorf("listing RDMA devices: %w", err)
	}
	if l.queues == nil {
		l.queues = map[summaryKey]*queueList{}
	}
	b := builder{Lister: l, conn: conn, now: now, findPID: findPID, pids: map[int]int{}, listing: newListing()}
	b.summary, _ = dumpSummary(conn) // without it the queues are listed seldom
	for _, device := range devices {
		if err := b.addDevice(device); err != nil {
			return nil, fmt.Errorf("listing the regions of %s: %w", device.name, err)
		}
	}
	return b.listing, nil
}

func (b *builder) queuesOf(d device, of queueType) []resource {
	key := summaryKey{d.index, of.name}
	if b.queues[key] == nil {
		b.queues[key] = &queueList{}
	}
	return b.queues[key].current(b.conn, d, of, b.summary[key], b.now)
}

func (b *builder) addDevice(d device) error {
	regions, regionsErr := dumpResources(b.conn, d, cmdResMRGet, attrResMR)
	domains, domainsErr := dumpResources(b.conn, d, cmdResPDGet, attrResPD)
	if err := errors.Join(regionsErr, domainsErr); err != nil {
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
			pid := b.pidOf(cmp.Or(r.thread, domainMakers[r.domain]))
			held := b.listing.ByProcess[pid]
			add(&held, r)
			b.listing.ByProcess[pid] = held
		}
	}
	addToOwners(domains, func(held *Resources, _ resource) { held.Domains++ })
	addToOwners(b.queuesOf(d, queuePairs), func(held *Resources, _ resource) { held.QueuePairs++ })
	addToOwners(b.queuesOf(d, completionQueues), func(held *Resources, _ resource) { held.CompletionQueues++ })
	addToOwners(regions, func(held *Resources, r resource) {
		held.Regions = append(held.Regions, newRegion(d, r))
		if !r.hasKeys {
			b.listing.LacksKeys = true
		}
	})
	b.listing.Devices[d.name] = int64(len(regions))
	return nil
}

func (b *builder) pidOf(thread int) int {
	pid, known := b.pids[thread]
	if !known {
		pid = b.findPID(thread)
		b.pids[thread] = pid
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
