// Package s3 reads and writes objects in stores that speak Amazon's S3 protocol.
package s3

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"gofetch/internal/config"
	"gofetch/internal/source"
)

// Retries says how often and how long a store is tried.
type Retries struct {
	// Attempts is how often a request is made, with a growing random pause in between.
	Attempts int
	// Silence is how long a connection may carry nothing.
	Silence time.Duration
}

// Client is safe for concurrent use.
type Client struct {
	account
	retries   Retries
	transport *http.Transport

	mu      sync.Mutex
	buckets map[string]*bucket
	signer  *credentials.Credentials
}

// bucket is a client for the region that a bucket is believed to be in.
type bucket struct {
	minio.Core
	region string
}

// New finds the endpoint and region in the settings, the AWS variables or the AWS profile. It makes no request.
func New(settings config.Settings, retries Retries) (*Client, error) {
	a, err := loadAccount(settings, retries)
	if err != nil {
		return nil, err
	}
	return &Client{
		account: a, retries: retries, signer: credentials.New(a.keys),
		transport: newTransport(int(settings.MaxInflight), retries.Silence, a.tls), buckets: map[string]*bucket{},
	}, nil
}

func newTransport(connections int, silence time.Duration, authorities *tls.Config) *http.Transport {
	dialer := net.Dialer{Timeout: silence}
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: connections, TLSClientConfig: authorities,
		DisableCompression: true, // an object that is stored compressed is that file
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &watchedConn{conn, silence}, nil
		},
	}
}

// watchedConn fails when it has been silent for too long. A deadline on a whole request would
// have to allow for the largest object on the slowest link.
type watchedConn struct {
	net.Conn
	silence time.Duration
}

func (c *watchedConn) Read(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.silence)) // fails only once closed, and then so does the read
	return c.Conn.Read(data)
}

func (c *watchedConn) Write(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.silence))
	return c.Conn.Write(data)
}

// bucket returns the client for a bucket, in the given region unless that is empty.
func (c *Client) bucket(name, region string) (*bucket, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if b := c.buckets[name]; b != nil && (region == "" || region == b.region) {
		return b, nil
	}
	region = cmp.Or(region, c.region)
	server := c.server(region)
	client, err := minio.New(server.Host, &minio.Options{
		Creds: c.signer, Secure: server.Scheme == "https", Region: region, BucketLookup: c.lookup(server, name),
		Transport: c.inRegion(c.transport, region, c.keys), MaxRetries: c.retries.Attempts,
	})
	if err != nil {
		return nil, err
	}
	client.SetS3EnableDualstack(c.dualStack) // on unless it is turned off, and private networks often reach only the plain names
	client.SetS3TransferAccelerate(c.accelerator(name))
	c.buckets[name] = &bucket{minio.Core{Client: client}, region}
	return c.buckets[name], nil
}

// request runs a call, and once more if the store says that the bucket is in another region.
func (c *Client) request(ctx context.Context, u config.S3URL, call func(*bucket) error) error {
	b, err := c.bucket(u.Bucket, "")
	if err == nil {
		err = call(b)
	}
	if answer := minio.ToErrorResponse(err); answer.Region != "" && answer.Region != b.region {
		if b, err = c.bucket(u.Bucket, answer.Region); err == nil {
			err = call(b)
		}
	}
	if err == nil {
		return nil
	}
	return cmp.Or(ctx.Err(), c.explain(u, err))
}

var (
	// ErrNoObject means that the bucket is there and the object is not.
	ErrNoObject = fmt.Errorf("no such object: %w", fs.ErrNotExist)
	// ErrFull means that the bucket takes no more.
	ErrFull = errors.New("the bucket is full")
	// ErrTooOften is the status 429.
	ErrTooOften = fmt.Errorf("too many requests: %w", source.ErrBusy)
	// ErrNotImplemented means that the store lacks a feature that the request uses.
	ErrNotImplemented = fmt.Errorf("not implemented: %w", source.ErrUnavailable)
)

// Close ends the connections that are idle.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// failure has a message without secrets, and does not keep the cause, which might have some.
type failure struct {
	message string
	kind    error
}

func (f *failure) Error() string { return f.message }
func (f *failure) Unwrap() error { return f.kind }

// mayPass reports whether a failure is throttling, a timeout, a broken connection or the store's own fault.
func mayPass(cause error) bool {
	answer := minio.ToErrorResponse(cause)
	if answer.StatusCode == 0 {
		_, network := errors.AsType[net.Error](cause)
		_, distrusted := errors.AsType[*tls.CertificateVerificationError](cause)
		return network && !distrusted || errors.Is(cause, io.ErrUnexpectedEOF)
	}
	return answer.StatusCode >= http.StatusInternalServerError && answer.StatusCode != http.StatusNotImplemented ||
		answer.StatusCode == http.StatusTooManyRequests || answer.StatusCode == http.StatusRequestTimeout ||
		slices.Contains([]string{"RequestTimeout", "Throttling", "ThrottlingException", "RequestLimitExceeded", "ExpiredToken"}, answer.Code)
}

// generalKind classifies a failure that says nothing about the object.
func generalKind(cause error) error {
	switch answer := minio.ToErrorResponse(cause); {
	case answer.StatusCode == http.StatusTooManyRequests:
		return ErrTooOften
	case answer.StatusCode == http.StatusNotImplemented || answer.Code == minio.NotImplemented:
		return ErrNotImplemented
	case mayPass(cause):
		return source.ErrBusy
	}
	return source.ErrUnavailable
}

func (c *Client) explain(u config.S3URL, cause error) error {
	kind, reason := generalKind(cause), cause.Error()
	if cause, ok := errors.AsType[*url.Error](cause); ok {
		reason = fmt.Sprintf("no answer from %s: %v", c.endpoint, cause.Err)
	}
	// The store's own message can repeat the request with its signature, so only its code is passed on.
	switch answer := minio.ToErrorResponse(cause); {
	case answer.StatusCode == 0:
	case answer.Code == minio.NoSuchBucket:
		kind, reason = fs.ErrNotExist, c.endpoint+" has no such bucket"
	case answer.StatusCode == http.StatusNotFound:
		kind, reason = ErrNoObject, "no such object"
	case answer.StatusCode == http.StatusInsufficientStorage || strings.Contains(answer.Code, "Quota"):
		kind, reason = ErrFull, "the bucket is full"
	case answer.StatusCode == http.StatusPreconditionFailed || answer.StatusCode == http.StatusConflict || answer.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		kind, reason = source.ErrChanging, "the object changed while it was being read"
	case answer.StatusCode == http.StatusForbidden || answer.StatusCode == http.StatusUnauthorized:
		kind, reason = fs.ErrPermission, fmt.Sprintf("access denied (%.64s) %s", answer.Code, c.keys.origin())
	default:
		reason = fmt.Sprintf("%s answered with status %d (%.64s) to a request %s", c.endpoint, answer.StatusCode, answer.Code, c.keys.origin())
	}
	return &failure{u.String() + ": " + c.keys.scrub(reason), kind}
}
