package profiles_test

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/mrtrace/mrtrace/analyzer"
	"github.com/mrtrace/mrtrace/profiles"
)

// recordedReport analyses a job of two ranks, each of which leaks 40 buffers and their registrations.
func recordedReport() *analyzer.Report {
	file, err := os.Open("../fixtures/traces/openmpi-leak.mrt")
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()
	a := analyzer.New(analyzer.Options{})
	if err := a.Add(file.Name(), file); err != nil {
		log.Panic(err)
	}
	return a.Report()
}

// Write a file for `go tool pprof`.
func Example() {
	p, err := profiles.FromReport(recordedReport(), profiles.Options{Kind: analyzer.KindMR})
	if err != nil {
		log.Fatal(err)
	}
	file, err := os.CreateTemp("", "*.pb.gz")
	if err != nil {
		log.Fatal(err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := p.Write(file); err != nil {
		log.Panic(err)
	}
	fmt.Println("wrote a", filepath.Ext(file.Name()), "file that opens at", p.DefaultSampleType)
	// Output: wrote a .gz file that opens at leaked_space
}

// Sum the leaked registrations of each rank.
func ExampleFromReport() {
	p, err := profiles.FromReport(recordedReport(), profiles.Options{Kind: analyzer.KindMR})
	if err != nil {
		log.Fatal(err)
	}
	leaked, err := p.SampleIndexByName("leaked_objects")
	if err != nil {
		log.Fatal(err)
	}
	byRank := map[string]int64{}
	for _, sample := range p.Sample {
		for _, rank := range sample.Label["rank"] {
			byRank[rank] += sample.Value[leaked]
		}
	}
	fmt.Println(byRank)
	// Output: map[0:40 1:40]
}

// A JSON report is enough for a profile of the leaks.
func ExampleBuild() {
	saved, err := json.Marshal(recordedReport()) // as from `mrtrace report --format json`
	if err != nil {
		log.Fatal(err)
	}
	var report analyzer.Report
	if err := json.Unmarshal(saved, &report); err != nil {
		log.Fatal(err)
	}

	p := profiles.Build(&report, profiles.Options{Kind: analyzer.KindMR})
	leaked, err := p.SampleIndexByName(p.DefaultSampleType)
	if err != nil {
		log.Fatal(err)
	}
	var bytes int64
	for _, sample := range p.Sample {
		bytes += sample.Value[leaked]
	}
	fmt.Println(p.DefaultSampleType, bytes>>20, "MiB")
	// Output: leaked_space 80 MiB
}
