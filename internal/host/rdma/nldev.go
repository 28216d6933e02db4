package rdma

import "github.com/mdlayher/netlink"

// The commands: RDMA_NLDEV_CMD_* of the kernel's rdma_netlink.h, for the client RDMA_NL_NLDEV.
const (
	nldev netlink.HeaderType = 5 << 10

	cmdGet      = nldev + 1
	cmdResGet   = nldev + 9
	cmdResQPGet = nldev + 10
	cmdResCQGet = nldev + 12
	cmdResMRGet = nldev + 13
	cmdResPDGet = nldev + 14
)

// The attributes: RDMA_NLDEV_ATTR_* of the same header.
const (
	attrDevIndex        = 1
	attrDevName         = 2
	attrResSummary      = 15 // a table of the number of each type of resource
	attrResSummaryName  = 17
	attrResSummaryCount = 18
	attrResQP           = 19 // a table of queue pairs
	attrResPID          = 28 // in truth a thread's id
	attrResKernName     = 29
	attrResCQ           = 35 // a table of completion queues
	attrResMR           = 40 // a table of memory regions
	attrResRKey         = 42
	attrResLKey         = 43
	attrResMRLen        = 45
	attrResPD           = 46 // a table of protection domains
	attrDriver          = 52 // a table of the driver's own attributes
	attrDriverString    = 54
	attrResPDN          = 60
	attrResMRN          = 62
)

// executor is a netlink connection, or a recording of one.
type executor interface {
	Execute(request netlink.Message) ([]netlink.Message, error)
}

func dump(conn executor, command netlink.HeaderType, attributes []byte) ([]netlink.Message, error) {
	header := netlink.Header{Type: command, Flags: netlink.Request | netlink.Dump}
	return conn.Execute(netlink.Message{Header: header, Data: attributes})
}

type device struct {
	index uint32
	name  string
}

func dumpDevices(conn executor) ([]device, error) {
	replies, err := dump(conn, cmdGet, nil)
	if err != nil {
		return nil, err
	}
	devices := make([]device, len(replies))
	for i, reply := range replies {
		if err := devices[i].decode(reply.Data); err != nil {
			return nil, err
		}
	}
	return devices, nil
}

func (d *device) decode(reply []byte) error {
	attributes, err := netlink.NewAttributeDecoder(reply)
	if err != nil {
		return err
	}
	for attributes.Next() {
		switch attributes.Type() {
		case attrDevIndex:
			d.index = attributes.Uint32()
		case attrDevName:
			d.name = attributes.String()
		}
	}
	return attributes.Err()
}

// summaryKey names one type of one device's resources, such as "qp".
type summaryKey struct {
	device   uint32
	resource string
}

// dumpSummary returns how many resources there are. The kernel counts them without asking any driver.
func dumpSummary(conn executor) (map[summaryKey]uint64, error) {
	replies, err := dump(conn, cmdResGet, nil)
	if err != nil {
		return nil, err
	}
	counts := map[summaryKey]uint64{}
	for _, reply := range replies {
		var d device
		if err := d.decode(reply.Data); err != nil {
			return nil, err
		}
		err := eachEntry(reply.Data, attrResSummary, func(attributes *netlink.AttributeDecoder) error {
			key := summaryKey{device: d.index}
			var count uint64
			for attributes.Next() {
				switch attributes.Type() {
				case attrResSummaryName:
					key.resource = attributes.String()
				case attrResSummaryCount:
					count = attributes.Uint64()
				}
			}
			counts[key] = count
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return counts, nil
}

// domainID is a protection domain's number plus one, as the numbers start at 0.
type domainID uint32

const noDomain domainID = 0

// resource is a region, a domain or a queue, which share their attributes.
type resource struct {
	thread    int // that made it; 0 if that has ended
	isKernels bool
	domain    domainID

	// Only a region has these.
	regionNumber uint32
	lkey, rkey   uint32
	length       uint64
	hasKeys      bool
	onDemand     bool
}

// dumpResources lists one type of a device's resources. Table is the attribute in which the command returns them.
func dumpResources(conn executor, d device, command netlink.HeaderType, table uint16) ([]resource, error) {
	encoder := netlink.NewAttributeEncoder()
	encoder.Uint32(attrDevIndex, d.index)
	request, err := encoder.Encode()
	if err != nil {
		return nil, err
	}
	replies, err := dump(conn, command, request)
	if err != nil {
		return nil, err
	}
	var resources []resource
	for _, reply := range replies {
		err := eachEntry(reply.Data, table, func(attributes *netlink.AttributeDecoder) error {
			resources = append(resources, resource{})
			return resources[len(resources)-1].decode(attributes)
		})
		if err != nil {
			return nil, err
		}
	}
	return resources, nil
}

// eachEntry decodes the entries of one of a reply's tables.
func eachEntry(reply []byte, table uint16, decode func(*netlink.AttributeDecoder) error) error {
	attributes, err := netlink.NewAttributeDecoder(reply)
	if err != nil {
		return err
	}
	for attributes.Next() {
		if attributes.Type() != table {
			continue
		}
		attributes.Nested(func(entries *netlink.AttributeDecoder) error {
			for entries.Next() {
				entries.Nested(decode)
			}
			return nil
		})
	}
	return attributes.Err()
}

func (r *resource) decode(attributes *netlink.AttributeDecoder) error {
	for attributes.Next() {
		switch attributes.Type() {
		case attrResPID:
			r.thread = int(attributes.Uint32())
		case attrResKernName:
			r.isKernels = true
		case attrResPDN:
			r.domain = domainID(attributes.Uint32() + 1)
		case attrResMRN:
			r.regionNumber = attributes.Uint32()
		case attrResLKey:
			r.lkey = attributes.Uint32()
			r.hasKeys = true
		case attrResRKey:
			r.rkey = attributes.Uint32()
		case attrResMRLen:
			r.length = attributes.Uint64()
		case attrDriver:
			attributes.Nested(r.decode)
		case attrDriverString:
			if attributes.String() == "odp" {
				r.onDemand = true
			}
		}
	}
	return nil
}
