package rdma

import (
	"encoding/hex"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

var record = flag.Bool("record", false, "print the kernel's replies for testdata/record, and run no test")

func TestMain(m *testing.M) {
	flag.Parse()
	if !*record {
		os.Exit(m.Run())
	}
	conn, err := netlink.Dial(unix.NETLINK_RDMA, nil)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := list(recorder{conn}, func(int) int { return 0 }); err != nil {
		log.Fatal(err)
	}
}

// A recording has a line for each request: its type and attributes, a colon, and its replies, all in hexadecimal.
func linePrefix(request netlink.Message) string {
	return fmt.Sprintf("%x %x:", uint16(request.Header.Type), request.Data)
}

// recorder prints a recording.
type recorder struct{ conn *netlink.Conn }

func (r recorder) Execute(request netlink.Message) ([]netlink.Message, error) {
	replies, err := r.conn.Execute(request)
	fmt.Print(linePrefix(request))
	for _, reply := range replies {
		fmt.Printf(" %x", reply.Data)
	}
	fmt.Println()
	return replies, err
}

// recording answers as the kernel did.
type recording string

func (r recording) Execute(request netlink.Message) ([]netlink.Message, error) {
	for line := range strings.Lines(string(r)) {
		words, found := strings.CutPrefix(line, linePrefix(request))
		if !found {
			continue
		}
		var replies []netlink.Message
		for word := range strings.FieldsSeq(words) {
			data, err := hex.DecodeString(word)
			if err != nil {
				return nil, err
			}
			replies = append(replies, netlink.Message{Data: data})
		}
		return replies, nil
	}
	return nil, unix.EINVAL
}

func list(conn executor, findPID func(thread int) int) (*Listing, error) {
	return new(Lister).list(conn, findPID, time.Now())
}
