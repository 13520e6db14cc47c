package s3

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"

	"gofetch/internal/config"
	"gofetch/internal/source"
)

// stripe is the size of range that Amazon advises for parallel reads.
const stripe = 8 << 20

// Info is what a store says of an object.
type Info struct {
	URL      config.S3URL
	Size     int64
	ETag     string
	Modified time.Time
}

func infoOf(u config.S3URL, o *minio.ObjectInfo) Info { return Info{u, o.Size, o.ETag, o.LastModified} }

// tag is the same in a listing and in an object's headers, which give the time only in seconds.
func (i Info) tag() string {
	if i.ETag != "" {
		return i.ETag
	}
	return fmt.Sprint(i.Modified.Unix())
}

// Stat asks about one object.
func (c *Client) Stat(ctx context.Context, u config.S3URL) (info Info, err error) {
	err = c.request(ctx, u, func(b *bucket) error {
		o, err := b.StatObject(ctx, u.Bucket, u.Key, minio.StatObjectOptions{})
		info = infoOf(u, &o)
		return err
	})
	return info, err
}

// List visits the objects whose keys start with the URL's, a page at a time. It leaves out the markers of folders.
func (c *Client) List(ctx context.Context, u config.S3URL, visit func(Info)) error {
	return c.request(ctx, u, func(b *bucket) error {
		for o := range b.ListObjectsIter(ctx, u.Bucket, minio.ListObjectsOptions{Prefix: u.Key, Recursive: true, FetchOwner: new(false)}) {
			if o.Err != nil {
				return o.Err
			}
			if !strings.HasSuffix(o.Key, "/") {
				visit(infoOf(config.S3URL{Bucket: u.Bucket, Key: o.Key}, &o))
			}
		}
		return ctx.Err()
	})
}

// Object returns the version of an object that the store has described. Reading any other fails.
func (c *Client) Object(info Info) source.Object {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%d\x00%s", c.endpoint, info.Size, info.tag()))
	return source.Object{
		Name: info.URL.String(), Version: binary.LittleEndian.Uint64(sum[:]), Size: info.Size, Stripe: stripe,
		Open: func(context.Context) (source.Reader, error) { return reader{c, info}, nil },
	}
}

type reader struct {
	client *Client
	info   Info
}

// Finish has nothing to check, since every response has been.
func (reader) Finish() error { return nil }

func (r reader) Range(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
	s := &stream{reader: r, ctx: ctx, at: offset, end: offset + length}
	if length == 0 {
		return s, nil
	}
	if err := s.connect(); err != nil {
		return nil, err
	}
	return s, nil
}

func (r reader) Piece(ctx context.Context, into []byte, offset int64) error {
	s := &stream{reader: r, ctx: ctx, at: offset, end: offset + int64(len(into))}
	defer s.Close()
	_, err := io.ReadFull(s, into)
	return err
}

// stream reads a range, and goes on from where it was if the connection breaks.
type stream struct {
	reader
	ctx     context.Context
	at, end int64
	body    io.ReadCloser
	breaks  int // since the last byte came
}

func (s *stream) connect() error {
	var options minio.GetObjectOptions
	if s.info.ETag != "" {
		options.Set("If-Match", `"`+s.info.ETag+`"`)
	}
	options.Set("Range", fmt.Sprintf("bytes=%d-%d", s.at, s.end-1))
	var got minio.ObjectInfo
	var part string
	err := s.client.request(s.ctx, s.info.URL, func(b *bucket) error {
		body, o, header, err := b.GetObject(s.ctx, s.info.URL.Bucket, s.info.URL.Key, options)
		s.body, got, part = body, o, header.Get("Content-Range")
		return err
	})
	// Some stores and proxies ignore the condition or the range, so neither is taken on trust.
	whole := part == "" && s.at == 0 && got.Size == s.info.Size
	switch {
	case err != nil:
	case infoOf(s.info.URL, &got).tag() != s.info.tag():
		err = &failure{s.info.URL.String() + ": the object changed while it was being read", source.ErrChanging}
	case !whole && part != fmt.Sprintf("bytes %d-%d/%d", s.at, s.end-1, s.info.Size):
		err = s.client.explain(s.info.URL, errors.New("the store did not send the range that was asked for"))
	}
	if err != nil {
		_ = s.Close()
	}
	return err
}

func (s *stream) Read(data []byte) (int, error) {
	for s.at < s.end {
		if s.body == nil {
			if err := s.connect(); err != nil {
				return 0, err
			}
		}
		n, err := s.body.Read(data[:min(int64(len(data)), s.end-s.at)])
		if s.at += int64(n); n > 0 || err == nil {
			s.breaks = 0
			return n, nil
		}
		_ = s.Close()
		if s.breaks++; s.breaks >= s.client.patience.Attempts && s.ctx.Err() == nil {
			return 0, s.client.explain(s.info.URL, fmt.Errorf("the download kept breaking off: %w", err))
		}
		select {
		case <-time.After(rand.N(min(50*time.Millisecond<<s.breaks, time.Second))):
		case <-s.ctx.Done():
			return 0, s.ctx.Err()
		}
	}
	return 0, io.EOF
}

func (s *stream) Close() error {
	body := s.body
	if s.body = nil; body == nil {
		return nil
	}
	return body.Close()
}
