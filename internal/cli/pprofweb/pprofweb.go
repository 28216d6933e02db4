// Package pprofweb serves pprof's own web interface for a profile in memory.
package pprofweb

import (
	"flag"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/google/pprof/driver"
	"github.com/google/pprof/profile"
)

// Listen takes PORT, :PORT or HOST:PORT. With no host it is the loopback address.
func Listen(address string) (net.Listener, error) {
	if !strings.Contains(address, ":") {
		address = ":" + address
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	} else if host == "" {
		host = "127.0.0.1"
	}
	return net.Listen("tcp", net.JoinHostPort(host, port))
}

// Serve returns only with an error. It calls ready once pages are served.
func Serve(listener net.Listener, p *profile.Profile, ready func()) error {
	flags := &flagSet{FlagSet: flag.NewFlagSet("pprof", flag.ContinueOnError)}
	return driver.PProf(&driver.Options{
		Flagset: flags, Fetch: fetcher{p}, Sym: noSymbols{}, UI: quietUI{},
		HTTPServer: func(args *driver.HTTPServerArgs) error {
			mux := http.NewServeMux()
			for path, handler := range args.Handlers {
				mux.Handle("/ui"+path, http.StripPrefix("/ui", handler))
			}
			// The graph needs Graphviz, and the flame graph does not.
			mux.Handle("/{$}", http.RedirectHandler("/ui/flamegraph", http.StatusTemporaryRedirect))
			ready()
			return (&http.Server{Handler: guard(listener, mux), ReadHeaderTimeout: time.Minute}).Serve(listener)
		},
	})
}

// guard keeps a web page from reaching a loopback server under a name of its own.
func guard(listener net.Listener, next http.Handler) http.Handler {
	if !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			host = strings.Trim(r.Host, "[]")
		}
		if host != "localhost" && !net.ParseIP(host).IsLoopback() {
			http.Error(w, "this server answers only as localhost", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

type fetcher struct{ profile *profile.Profile }

func (f fetcher) Fetch(string, time.Duration, time.Duration) (*profile.Profile, string, error) {
	return f.profile, "", nil
}

// noSymbols leaves the profile's own as they are.
type noSymbols struct{}

func (noSymbols) Symbolize(string, driver.MappingSources, *profile.Profile) error { return nil }

type quietUI struct{}

func (quietUI) ReadLine(string) (string, error)     { return "", io.EOF }
func (quietUI) Print(...any)                        {}
func (quietUI) PrintErr(...any)                     {}
func (quietUI) IsTerminal() bool                    { return false }
func (quietUI) WantBrowser() bool                   { return false }
func (quietUI) SetAutoComplete(func(string) string) {}

// flagSet gives pprof a fixed command line.
type flagSet struct{ *flag.FlagSet }

func (f *flagSet) StringList(name, value, usage string) *[]*string {
	return &[]*string{f.String(name, value, usage)}
}

func (*flagSet) ExtraUsage() string   { return "" }
func (*flagSet) AddExtraUsage(string) {}

func (f *flagSet) Parse(func()) []string {
	if err := f.FlagSet.Parse([]string{"-http=localhost:1", "-no_browser", "-symbolize=none", "mrtrace"}); err != nil {
		panic(err)
	}
	return f.Args()
}
