// Package rdma asks the kernel, over RDMA netlink, which regions and queues exist.
package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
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
	domainNumber         = 60
)

// Region is a memory region that a process registered.
type Region struct {
	Device     string
	LKey, RKey uint32
	Length     uint64 // 0 where the driver does not keep it
	OnDemand   bool   // only mlx5 tells
	// Thread made the region, or its domain if that thread has ended. It is 0 if both have.
	Thread int

	domain  uint32 // its number plus one, or 0
	hasKeys bool
	kernel  bool
}

// Listing is every user region on the machine's devices.
type Listing struct {
	Devices []string
	Regions []Region
	// These count by the thread that made them.
	QueuePairs, CompletionQueues, Domains map[int]int64
}

// ErrNoKeys means that regions can be listed but not told apart.
var ErrNoKeys = errors.New("the kernel gives region keys only with CAP_NET_ADMIN")

// List returns an empty listing on a machine with no RDMA device.
func List() (*Listing, error) {
	listing := &Listing{QueuePairs: map[int]int64{}, CompletionQueues: map[int]int64{}, Domains: map[int]int64{}}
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
	domainOwners := map[uint32]int{}
	for _, domain := range domains {
		if domain.domain != 0 {
			domainOwners[domain.domain] = domain.Thread
		}
	}
	for counts, entries := range map[*map[int]int64][]Region{&l.Domains: domains, &l.QueuePairs: queuePairs, &l.CompletionQueues: completionQueues} {
		for _, entry := range entries {
			(*counts)[cmp.Or(entry.Thread, domainOwners[entry.domain])]++
		}
	}
	l.Devices = append(l.Devices, name)
	for _, region := range regions {
		if region.kernel {
			continue
		}
		if !region.hasKeys {
			return ErrNoKeys
		}
		if region.Device = name; region.Thread == 0 {
			region.Thread = domainOwners[region.domain]
		}
		l.Regions = append(l.Regions, region)
	}
	return nil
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
		case domainNumber:
			r.domain = d.Uint32() + 1
		case ownerID:
			r.Thread = int(d.Uint32())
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
