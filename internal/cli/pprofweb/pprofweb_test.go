package pprofweb

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/pprof/profile"
)

func TestListenIsOnLoopbackByDefault(t *testing.T) {
	for _, address := range []string{"0", ":0", "127.0.0.1:0"} {
		listener, err := Listen(address)
		if err != nil {
			t.Fatal(err)
		}
		if got := listener.Addr().String(); !strings.HasPrefix(got, "127.0.0.1:") {
			t.Errorf("%s listens at %s", address, got)
		}
		listener.Close()
	}
}

func TestOnlyAsLocalhost(t *testing.T) {
	handler := onlyAsLocalhost(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for host, want := range map[string]int{
		"localhost":              http.StatusOK,
		"localhost:8080":         http.StatusOK,
		"127.0.0.1:8080":         http.StatusOK,
		"[::1]":                  http.StatusOK,
		"[::1]:8080":             http.StatusOK,
		"localhost.invalid:8080": http.StatusForbidden,
		"":                       http.StatusForbidden,
	} {
		request := httptest.NewRequest(http.MethodGet, "/", nil)
		request.Host = host
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		if response.Code != want {
			t.Errorf("as %q: got %d, want %d", host, response.Code, want)
		}
	}
}

func oneSample(name string) *profile.Profile {
	function := &profile.Function{ID: 1, Name: name}
	location := &profile.Location{ID: 1, Line: []profile.Line{{Function: function}}}
	return &profile.Profile{
		SampleType: []*profile.ValueType{{Type: "inuse_space", Unit: "bytes"}},
		Sample:     []*profile.Sample{{Value: []int64{1}, Location: []*profile.Location{location}}},
		Location:   []*profile.Location{location},
		Function:   []*profile.Function{function},
	}
}

func TestServeOpensAtTheFlameGraph(t *testing.T) {
	listener, err := Listen(":0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	ready := make(chan struct{})
	ended := make(chan error, 1)
	go func() { ended <- Serve(listener, oneSample("exchange_halo"), func() { close(ready) }) }()
	select {
	case <-ready:
	case err := <-ended:
		t.Fatal(err)
	}

	response, err := http.Get("http://" + listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	if response.Request.URL.Path != "/ui/flamegraph" || !strings.Contains(string(page), "exchange_halo") {
		t.Errorf("%s gives %s, without the profile's function", response.Request.URL, response.Status)
	}
}
