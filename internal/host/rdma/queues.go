package rdma

import (
	"time"

	"github.com/mdlayher/netlink"
)

// To list queue pairs, the kernel asks the driver about each, which on mlx5 is a command to the firmware. So queues
// are listed only when their number has changed, and the more there are, the longer the rest after that.

const (
	restForEachQueue = 10 * time.Millisecond
	leastRest        = 400 * time.Millisecond
	// longestTrust bounds the error when as many come in one process as go in another.
	longestTrust = 5 * time.Minute
)

// queueType is queue pairs or completion queues.
type queueType struct {
	name    string // in the kernel's summary
	command netlink.HeaderType
	table   uint16
}

var (
	queuePairs       = queueType{"qp", cmdResQPGet, attrResQP}
	completionQueues = queueType{"cq", cmdResCQGet, attrResCQ}
)

// queueList is the latest listing of one type on one device.
type queueList struct {
	queues  []resource
	count   uint64 // in the summary before it
	triedAt time.Time
	isWhole bool
}

// current lists the queues again if that is due. If that fails, the last list stands.
func (q *queueList) current(conn executor, d device, of queueType, count uint64, now time.Time) []resource {
	age := now.Sub(q.triedAt)
	hasChanged := count != q.count || !q.isWhole || age > longestTrust
	if !hasChanged || age < max(leastRest, time.Duration(count)*restForEachQueue) {
		return q.queues
	}
	queues, err := dumpResources(conn, d, of.command, of.table)
	q.triedAt = now
	q.isWhole = err == nil
	if err == nil {
		q.queues = queues
		q.count = count
	}
	return q.queues
}
