// Package pprofweb serves pprof's own web interface for a profile in memory.
package pprofweb

import (
	"cmp"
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
	}
	return net.Listen("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
}

// Serve takes a listener from [Listen], and calls ready once pages are served. It returns only with an
// error, as when the listener is closed. pprof's settings are global, so a process can serve once at a time.
func Serve(listener net.Listener, p *profile.Profile, ready func()) error {
	serve := func(args *driver.HTTPServerArgs) error {
		server := &http.Server{Handler: routes(args.Handlers), ReadHeaderTimeout: time.Minute}
		if listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
			server.Handler = onlyAsLocalhost(server.Handler)
		}
		ready()
		return server.Serve(listener)
	}
	return driver.PProf(&driver.Options{
		Flagset:    newFixedFlags(),
		Fetch:      fetcher{p},
		Sym:        noSymbols{},
		UI:         quietUI{},
		HTTPServer: serve,
	})
}

// routes puts pprof's pages under /ui, as pprof itself does.
func routes(pages map[string]http.Handler) http.Handler {
	mux := http.NewServeMux()
	for path, page := range pages {
		mux.Handle("/ui"+path, http.StripPrefix("/ui", page))
	}
	// The graph needs Graphviz, and the flame graph does not.
	mux.Handle("/{$}", http.RedirectHandler("/ui/flamegraph", http.StatusTemporaryRedirect))
	return mux
}

// onlyAsLocalhost keeps a web page from reaching a loopback server under a name of its own (DNS rebinding).
func onlyAsLocalhost(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, err := net.SplitHostPort(r.Host)
		if err != nil { // it has no port
			host = strings.Trim(r.Host, "[]")
		}
		if host != "localhost" && !net.ParseIP(host).IsLoopback() {
			http.Error(w, "this server answers only as localhost", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
