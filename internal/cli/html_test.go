package cli

import (
	"flag"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mrtrace/mrtrace/test/testenv"
)

var screenshots = flag.String("screenshots", "", "save a picture of each HTML report in this folder")

// open shows the report on some traces, and checks what holds for every page.
func (b *browser) open(t *testing.T, width int, traces string) {
	b.t = t
	path := filepath.Join(t.TempDir(), "report.html")
	invoke(t, 0, "report", "-o", path, traces)
	b.load("file://"+path, width)

	wantSame(t, "too wide", b.each("html", "e.scrollWidth > e.clientWidth"), []string{"false"})
	const active = "script:not(body > :last-child), img, iframe, a, b > b, [src], [onerror]"
	wantSame(t, "what could load or run", b.each(active, "e.outerHTML"), []string{})
	wantSame(t, "requests", b.requests, []string{"file://" + path})
	const isOutside = "e.getBBox().x < 0 || e.getBBox().y < 0 || e.getBBox().x + e.getBBox().width > 520"
	if i := slices.Index(b.each("svg text", isOutside), "true"); i >= 0 {
		t.Errorf("label %d is outside its chart", i)
	}
	if *screenshots != "" {
		var picture struct{ Data []byte }
		b.call("Page.captureScreenshot", object{"captureBeyondViewport": true}, &picture)
		putFile(t, *screenshots, filepath.Base(t.Name())+".png", picture.Data)
	}
}

// wantFlameGraphToWork takes a page on which registrations and their buffers have leaked alike.
func wantFlameGraphToWork(t *testing.T, b *browser) {
	const graph = ".flame:first-of-type "
	const kinds = graph + "> .node > .children > .node"
	const share = "Math.round(10 * e.offsetWidth / e.closest('.flame').offsetWidth)"
	wantSame(t, "the kinds' widths", b.each(kinds, share), []string{"5", "5"})
	b.each(kinds+":first-child > button", "e.click()")
	wantSame(t, "zoomed in", b.each(kinds, share), []string{"10", "0"})
	b.each(graph+"> .node > button", "e.click()")
	wantSame(t, "zoomed out", b.each(kinds, share), []string{"5", "5"})

	b.each(graph+"input", "e.focus()")
	b.call("Input.insertText", object{"text": "halo.c:15"}, nil)
	wantSame(t, "the search's result", b.text(graph+"output"), "50% matches")
	wantSame(t, "the matches", b.text(graph+".match > button"), "exchange_halo halo.c:15")
}

func TestHTMLInABrowser(t *testing.T) {
	b := startBrowser(t)
	t.Run("recorded", func(t *testing.T) {
		b.open(t, 1200, filepath.Join(testenv.Root(), "fixtures", "traces", "openmpi-leak.mrt"))
		wantWords(t, b.text("h1"), "LEAK halo.c:15 in exchange_halo: RDMA registrations grow")
		wantSame(t, "what follows the answer", b.each("h1 + p + *", "e.tagName"), []string{"ARTICLE"})
		wantWords(t, b.text("article .marked"), "exchange_halo halo.c:15")
		wantWords(t, b.text(".ages"), "40 regions released, by lifetime")

		if strings.Contains(b.text("article"), "ucp_tag_send_nbx") {
			t.Error("the library's frames are not folded")
		}
		b.each("article summary", "e.click()")
		wantWords(t, b.text("article"), "ucp_tag_send_nbx")
		wantFlameGraphToWork(t, b)
	})

	t.Run("thousand", func(t *testing.T) {
		ranks := fakeJob("88", 1000)
		ranks[137].leak = mib
		ranks[138].leak = 2 * mib
		ranks[777].leak = 16 * mib
		b.open(t, 1200, folderOf(t, slices.Delete(ranks, 500, 504)...))
		wantWords(t, b.text("h1"), "LEAK 996 of 1000 ranks watched")
		wantWords(t, b.text(".lines"), "on 249 hosts. Missing: ranks 500-503. Outliers: rank 777 with 644 MiB")
		wantWords(t, b.text("article svg"), "0 s 5 s 10 s 15 s 20 s")
		wantWords(t, b.text("body > .pair"),
			"RDMA registrations", "the memlock limit: 1 GiB", "Resident host memory", "the machine's RAM: 256 GiB")
		wantWords(t, b.text("article"), "ranks 137-138,777", "exchange solver.c:30", "Outliers: rank 777.")
		const rises = "e.points[0].y - e.points[e.points.length - 1].y > 50"
		wantSame(t, "which of the medians and the highest rise",
			b.each("body > .pair polyline", rises), []string{"false", "true", "false", "false"})
		wantSame(t, "the finding's curve rises", b.each("article polyline", rises), []string{"true"})

		wantSame(t, "cells", b.each(".heat", "e.querySelectorAll('td').length"), []string{"1000", "1000"})
		wantSame(t, "each map fits a screen", b.each(".heat", "e.offsetHeight < 600"), []string{"true", "true"})
		const isLargeEnough = "e.offsetWidth >= 14 && e.offsetHeight >= 14"
		wantSame(t, "cells are large enough", slices.Compact(b.each(".heat td", isLargeEnough)), []string{"true"})
		const rankByEye = "+e.parentNode.cells[0].innerText + e.cellIndex - 1 + ' is ' + e.title"
		wantSame(t, "marked", b.each(".heat .blamed", rankByEye), []string{
			"137 is rank 137 on n34: 44 MiB", "138 is rank 138 on n34: 84 MiB", "777 is rank 777 on n194: 644 MiB",
		})
		wantSame(t, "the darkest", b.each(".heat .blamed.s7", "e.title"), []string{"rank 777 on n194: 644 MiB"})
		wantSame(t, "missing", len(b.each(".heat .missing", "e.title")), 2*4)
	})

	t.Run("healthy", func(t *testing.T) {
		b.open(t, 1200, folderOf(t, fakeJob("88", 4)...))
		wantSame(t, "the verdict", b.text("h1, article"), "ok no leak")
	})

	t.Run("narrow", func(t *testing.T) {
		ranks := fakeJob("88", 256)
		shareBuffers(&ranks[0], &ranks[1], false)
		b.open(t, 420, folderOf(t, ranks...))
		wantWords(t, b.text("article"), "open_grid", "The owner allocated it here: main solver.c:10 share_grid")
	})

	t.Run("hostile", func(t *testing.T) {
		b.open(t, 1200, folderOf(t, hostileJob()...))
		wantSame(t, "the title", b.text("title"), "mrtrace: leak")
		wantWords(t, b.text(".lines"), markup+"?[2J?2J")
		wantWords(t, strings.Join(b.each(".stack span", "e.title"), "\n"), markup+"?[2J?2J")
		for _, selector := range []string{"h1", ".stack", ".flame"} { // where a name is shortened as a template's
			wantWords(t, b.text(selector), `"'><><>document.title='run'<>?[2J?2J`)
		}
		wantWords(t, strings.Join(b.each(".heat td", "e.title"), "\n"), "rank 0 on 0"+markup)
	})
}
