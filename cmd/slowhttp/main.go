// Slowhttp makes a server on this machine answer as a distant one does, for the benchmarks:
// each request waits for its first byte, and each response is slow. It listens on loopback and prints its URL.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"sync/atomic"
	"time"
)

// paced holds a response to a number of bytes a second.
type paced struct {
	http.ResponseWriter
	rate float64
	due  time.Time
	sent *atomic.Int64
}

func (p *paced) Write(data []byte) (int, error) {
	const buffered, leastSleep = 20 * time.Millisecond, 5 * time.Millisecond
	if saved := time.Now().Add(-buffered); p.due.Before(saved) {
		p.due = saved
	}
	n, err := p.ResponseWriter.Write(data)
	p.sent.Add(int64(n))
	if p.due = p.due.Add(time.Duration(float64(n) / p.rate * float64(time.Second))); time.Until(p.due) > leastSleep {
		time.Sleep(time.Until(p.due))
	}
	return n, err
}

func main() {
	firstByte := flag.Duration("first-byte", 30*time.Millisecond, "delay of each request")
	mbps := flag.Float64("mbps", 50, "megabytes a second for one response")
	flag.Parse()
	server, err := url.Parse(flag.Arg(0))
	if err != nil || server.Host == "" || flag.NArg() != 1 || *mbps <= 0 {
		fmt.Fprintln(os.Stderr, "usage: slowhttp [flags] URL\nGET /.sent gives the bytes that have been sent.")
		flag.PrintDefaults()
		os.Exit(2)
	}
	proxy := httputil.NewSingleHostReverseProxy(server)
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 1024, DisableCompression: true}
	proxy.ErrorLog = log.New(io.Discard, "", 0) // clients abandon responses as a matter of course
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	var sent atomic.Int64
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("http://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/.sent" {
			_, _ = fmt.Fprintln(w, sent.Load())
			return
		}
		time.Sleep(*firstByte)
		proxy.ServeHTTP(&paced{ResponseWriter: w, rate: *mbps * 1e6, sent: &sent}, r)
	})))
}
