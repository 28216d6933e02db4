package trace

import "sync"

// ReadAhead decodes a trace on a goroutine of its own, while its user works on the records before.
type ReadAhead struct {
	chunks  chan *chunk
	stop    chan struct{}
	current *chunk
	next    int
}

// chunk is small enough to stay in a core's cache.
type chunk struct {
	records  []Record
	events   [chunkRecords]Event
	err      error // after the records
	panicked any
}

const chunkRecords, chunksAhead = 256, 16

var chunks = sync.Pool{New: func() any { return &chunk{records: make([]Record, 0, chunkRecords)} }}

// NewReadAhead takes over a reader until Close.
func NewReadAhead(r *Reader) *ReadAhead {
	a := &ReadAhead{chunks: make(chan *chunk, chunksAhead), stop: make(chan struct{}), current: chunks.Get().(*chunk)}
	go func() {
		defer close(a.chunks)
		for isLast := false; !isLast; {
			c := chunks.Get().(*chunk)
			c.fill(r)
			isLast = c.err != nil || c.panicked != nil
			select {
			case a.chunks <- c:
			case <-a.stop:
				return
			}
		}
	}()
	return a
}

func (c *chunk) fill(r *Reader) {
	defer func() { c.panicked = recover() }()
	for i := range c.events {
		record, err := r.nextInto(&c.events[i])
		if c.err = err; err != nil {
			return
		}
		c.records = append(c.records, record)
	}
}

func (c *chunk) recycle() {
	clear(c.records)
	c.records, c.err, c.panicked = c.records[:0], nil, nil
	chunks.Put(c)
}

// Next is as Reader.Next.
func (a *ReadAhead) Next() (Record, error) {
	for a.next == len(a.current.records) {
		if a.current.panicked != nil {
			panic(a.current.panicked) // here, where a tracer can survive it
		} else if a.current.err != nil {
			return nil, a.current.err
		}
		a.current.recycle()
		a.current, a.next = <-a.chunks, 0
	}
	a.next++
	return a.current.records[a.next-1], nil
}

// Close returns when the reader is no longer in use.
func (a *ReadAhead) Close() {
	close(a.stop)
	for c := range a.chunks {
		c.recycle()
	}
	a.current.recycle()
}
