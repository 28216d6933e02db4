package trace

import "sync"

const (
	chunkRecords = 256 // few enough for a chunk to stay in a core's cache
	chunksAhead  = 16
)

// ReadAhead decodes a trace on a goroutine of its own, while its user works on the records before.
// Its methods are for one goroutine.
type ReadAhead struct {
	decoded chan *chunk
	stop    chan struct{}
	current *chunk
	next    int // in current
}

// chunk is a run of records, and what ended the reading after them, if anything did.
type chunk struct {
	records  []Record
	events   [chunkRecords]Event // room for the records that are events
	err      error
	panicked any
}

var chunkPool = sync.Pool{New: func() any { return &chunk{records: make([]Record, 0, chunkRecords)} }}

// NewReadAhead takes over a reader until Close, which the caller must call.
func NewReadAhead(r *Reader) *ReadAhead {
	a := &ReadAhead{
		decoded: make(chan *chunk, chunksAhead),
		stop:    make(chan struct{}),
		current: chunkPool.Get().(*chunk),
	}
	go a.decode(r)
	return a
}

// Next is as Reader.Next. A panic of the reader comes out here, where the caller can recover from it.
func (a *ReadAhead) Next() (Record, error) {
	for a.next == len(a.current.records) {
		if a.current.panicked != nil {
			panic(a.current.panicked)
		}
		if a.current.err != nil {
			return nil, a.current.err
		}
		a.current.recycle()
		a.current = <-a.decoded
		a.next = 0
	}
	record := a.current.records[a.next]
	a.next++
	return record, nil
}

// Close returns when the reader is no longer in use. Call it once.
func (a *ReadAhead) Close() {
	close(a.stop)
	for c := range a.decoded {
		c.recycle()
	}
	a.current.recycle()
}

func (a *ReadAhead) decode(r *Reader) {
	defer close(a.decoded)
	for {
		c := chunkPool.Get().(*chunk)
		c.fill(r)
		isLast := c.err != nil || c.panicked != nil // asked now, as the chunk is not ours once it is sent
		select {
		case a.decoded <- c:
		case <-a.stop:
			return
		}
		if isLast {
			return
		}
	}
}

func (c *chunk) fill(r *Reader) {
	defer func() { c.panicked = recover() }()
	for i := range c.events {
		record, err := r.nextInto(&c.events[i])
		if err != nil {
			c.err = err
			return
		}
		c.records = append(c.records, record)
	}
}

func (c *chunk) recycle() {
	clear(c.records)
	c.records = c.records[:0]
	c.err = nil
	c.panicked = nil
	chunkPool.Put(c)
}
