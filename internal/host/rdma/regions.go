// Package rdma asks the kernel, over RDMA netlink, which regions and queues exist.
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

// From the kernel's rdma_netlink.h.
const (
	client               = 5 << 10
	listDevices          = client + 1
	listQueuePairs       = client + 10
	listCompletionQueues = client + 12
	listRegions          = client + 13
	listDomains          = client + 14
	deviceIndex          = 1
	deviceName           = 2
	queuePairTable       = 19
	completionQueueTable = 35
	ownerID              = 28
	kernelOwner          = 29
	regionTable          = 40
	regionRKey           = 42
	regionLKey           = 43
	regionLength         = 45
	domainTable          = 46
	driverTable          = 52
	driverString         = 54
	regionNumber         = 62
	domainNumber         = 60
)

// Region is a memory region that a process registered.
type Region struct {
	Device     string
	Number     uint32 // the kernel's, which it soon gives out again
	LKey, RKey uint32
	Length     uint64 // 0 where the driver does not keep it
	OnDemand   bool   // only mlx5 tells, but for a region of all memory

	thread  int    // that made it; 0 if that has ended
	domain  uint32 // its number plus one, or 0
	hasKeys bool
	kernel  bool
}

// Bytes is the memory that the region pins.
func (r Region) Bytes() int64 {
	if r.OnDemand {
		return 0
	}
	return int64(r.Length)
}

// Held is what one process has on all devices.
type Held struct {
	Regions                               []Region
	QueuePairs, CompletionQueues, Domains int64
}

// Bytes adds the regions up.
func (h Held) Bytes() (total int64) {
	for _, region := range h.Regions {
		total += region.Bytes()
	}
	return total
}

// Listing is what processes have on the machine's devices.
type Listing struct {
	Devices   map[string]int64 // with their numbers of regions
	ByProcess map[int]Held     // by pid, which is 0 where the maker is not known
	// LacksKeys says that the regions have only their numbers, as keys take CAP_NET_ADMIN.
	LacksKeys bool

	pids map[int]int // by thread
}

// List returns an empty listing on a machine with no RDMA device.
func List() (*Listing, error) {
	listing := &Listing{Devices: map[string]int64{}, ByProcess: map[int]Held{}, pids: map[int]int{}}
	// Opening the socket would load the RDMA modules on a machine that has no use for them.
	if devices, _ := os.ReadDir("/sys/class/infiniband"); len(devices) == 0 {
		return listing, nil
	}
	conn, err := netlink.Dial(unix.NETLINK_RDMA, nil)
	if err != nil {
		return nil, fmt.Errorf("opening RDMA netlink: %w", err)
	}
	defer conn.Close()

	devices, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: listDevices, Flags: netlink.Request | netlink.Dump}})
	if err != nil {
		return nil, fmt.Errorf("listing RDMA devices: %w", err)
	}
	for _, device := range devices {
		if err := listing.addDevice(conn, device.Data); err != nil {
			return nil, err
		}
	}
	return listing, nil
}

func (l *Listing) addDevice(conn *netlink.Conn, attributes []byte) error {
	d, err := netlink.NewAttributeDecoder(attributes)
	if err != nil {
		return err
	}
	var index uint32
	var name string
	for d.Next() {
		switch d.Type() {
		case deviceIndex:
			index = d.Uint32()
		case deviceName:
			name = d.String()
		}
	}
	regions, regionsErr := dump(conn, listRegions, index, regionTable)
	domains, domainsErr := dump(conn, listDomains, index, domainTable)
	queuePairs, queuePairsErr := dump(conn, listQueuePairs, index, queuePairTable)
	completionQueues, completionQueuesErr := dump(conn, listCompletionQueues, index, completionQueueTable)
	if err := errors.Join(d.Err(), regionsErr, domainsErr, queuePairsErr, completionQueuesErr); err != nil {
		return fmt.Errorf("listing the regions of %s: %w", name, err)
	}
	// What a thread made that has ended since belongs to the maker of its domain.
	domainOwners := map[uint32]int{}
	for _, domain := range domains {
		if domain.domain != 0 {
			domainOwners[domain.domain] = domain.thread
		}
	}
	count := func(entries []Region, add func(*Held, Region)) {
		for _, entry := range entries {
			if pid := l.pidOf(cmp.Or(entry.thread, domainOwners[entry.domain])); !entry.kernel {
				held := l.ByProcess[pid]
				add(&held, entry)
				l.ByProcess[pid] = held
			}
		}
	}
	count(domains, func(h *Held, _ Region) { h.Domains++ })
	count(queuePairs, func(h *Held, _ Region) { h.QueuePairs++ })
	count(completionQueues, func(h *Held, _ Region) { h.CompletionQueues++ })
	count(regions, func(h *Held, r Region) {
		r.Device, r.OnDemand, r.thread = name, r.OnDemand || r.Length == math.MaxUint64, 0
		h.Regions, l.LacksKeys = append(h.Regions, r), l.LacksKeys || !r.hasKeys
	})
	l.Devices[name] = int64(len(regions))
	return nil
}

func (l *Listing) pidOf(thread int) int {
	if _, known := l.pids[thread]; !known {
		l.pids[thread] = proc.Task(thread).PID()
	}
	return l.pids[thread]
}

// dump lists a device's regions, or its domains or queues, which share some attributes with them.
func dump(conn *netlink.Conn, command netlink.HeaderType, device uint32, table uint16) (entries []Region, err error) {
	request := netlink.NewAttributeEncoder()
	request.Uint32(deviceIndex, device)
	data, err := request.Encode()
	if err != nil {
		return nil, err
	}
	replies, err := conn.Execute(netlink.Message{Header: netlink.Header{Type: command, Flags: netlink.Request | netlink.Dump}, Data: data})
	if err != nil {
		return nil, err
	}
	for _, reply := range replies {
		if entries, err = appendEntries(entries, reply.Data, table); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

func appendEntries(entries []Region, reply []byte, table uint16) ([]Region, error) {
	d, err := netlink.NewAttributeDecoder(reply)
	if err != nil {
		return nil, err
	}
	for d.Next() {
		if d.Type() != table {
			continue
		}
		d.Nested(func(list *netlink.AttributeDecoder) error {
			for list.Next() {
				entries = append(entries, Region{})
				list.Nested(entries[len(entries)-1].decode)
			}
			return nil
		})
	}
	return entries, d.Err()
}

func (r *Region) decode(d *netlink.AttributeDecoder) error {
	for d.Next() {
		switch d.Type() {
		case regionLKey:
			r.LKey, r.hasKeys = d.Uint32(), true
		case regionRKey:
			r.RKey = d.Uint32()
		case regionLength:
			r.Length = d.Uint64()
		case regionNumber:
			r.Number = d.Uint32()
		case domainNumber:
			r.domain = d.Uint32() + 1
		case ownerID:
			r.thread = int(d.Uint32())
		case kernelOwner:
			r.kernel = true
		case driverTable:
			d.Nested(r.decode)
		case driverString:
			r.OnDemand = r.OnDemand || d.String() == "odp"
		}
	}
	return nil
}
