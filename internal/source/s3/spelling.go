package s3

// boto3 gives the names of an object's metadata as the store spelled them, and stores differ in that.
// net/http keeps no spelling, so it is read off the connection.

import (
	"bytes"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"

	"gofetch/internal/protocol"
)

// tappedConn copies what it reads to the tap of the request that is using it.
type tappedConn struct {
	net.Conn
	tap atomic.Pointer[tap]
}

// tap collects a response up to the end of its header.
type tap struct {
	mu   sync.Mutex
	seen []byte
}

func (c *tappedConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if t := c.tap.Load(); t != nil && t.add(data[:n]) {
		c.tap.CompareAndSwap(t, nil)
	}
	return n, err
}

func (t *tap) add(data []byte) (full bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seen, _, full = bytes.Cut(append(t.seen, data...), []byte("\r\n\r\n"))
	return full || len(t.seen) > 2*protocol.HeaderLimit
}

// tapConnections puts taps above TLS. A tunnel through a proxy has none, since net/http makes it.
func tapConnections(t *http.Transport) {
	dial := t.DialContext
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &tappedConn{Conn: conn}, nil
	}
	t.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		config := t.TLSClientConfig.Clone()
		config.ServerName, _, _ = net.SplitHostPort(address) // it has just been dialed
		secure := tls.Client(conn, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
			return nil, err
		}
		return &tappedConn{Conn: secure}, nil
	}
}

// tapHeader returns a context for one request, and a function that gives the response's header once that has come.
func tapHeader(ctx context.Context) (context.Context, func() []byte) {
	t := &tap{}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if conn, ok := got.Conn.(*tappedConn); ok {
			conn.tap.Store(t)
		}
	}})
	return ctx, func() []byte {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.seen
	}
}

// spellingsIn gives the names in a response's header by their canonical forms.
func spellingsIn(raw []byte) map[string]string {
	spellings := map[string]string{}
	for line := range bytes.Lines(raw) {
		if name, _, isField := bytes.Cut(line, []byte(":")); isField {
			spellings[http.CanonicalHeaderKey(string(name))] = string(name)
		}
	}
	return spellings
}
