package s3

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/minio/minio-go/v7"

	"gofetch/internal/config"
	"gofetch/internal/source"
)

// stripe is the size of range that Amazon advises for parallel reads.
const stripe = 8 << 20

// NewBackend returns the source.Backend for s3:// URLs. It reads its configuration at the first request.
func NewBackend(settings config.Settings, retries Retries) source.Backend {
	client := sync.OnceValues(func() (*Client, error) {
		c, err := New(settings, Retries{Attempts: 1, Silence: retries.Silence})
		if err != nil {
			return nil, &failure{err.Error(), source.ErrUnavailable}
		}
		return c, nil
	})
	return source.Retrying(backend{client}, retries.Attempts)
}

// backend makes each request once.
type backend struct{ client func() (*Client, error) }

func (b backend) resolve(name string) (*Client, config.S3URL, error) {
	u, err := config.ParseS3(name)
	if err != nil {
		return nil, u, err
	}
	c, err := b.client()
	return c, u, err
}

// tag is the same in a listing and in an object's headers, which give the time only in seconds.
func tag(o *minio.ObjectInfo) string {
	if o.ETag != "" {
		return o.ETag
	}
	return fmt.Sprint(o.LastModified.Unix())
}

func (c *Client) version(size int64, o *minio.ObjectInfo) uint64 {
	return versionOf(c.endpoint, size, tag(o))
}

// versionOf is stored in the cache, and is a part of names in the shared store.
func versionOf(endpoint string, size int64, tag string) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%d\x00%s", endpoint, size, tag))
	return binary.LittleEndian.Uint64(sum[:])
}

func (c *Client) fileOf(u config.S3URL, o *minio.ObjectInfo) source.File {
	return source.Object(u.String(), o.Size, o.LastModified.UnixNano(), o.ETag, c.version(o.Size, o))
}

func (b backend) Stat(ctx context.Context, name string, _ func(source.Place) bool) (file source.File, err error) {
	c, u, err := b.resolve(name)
	if err != nil {
		return file, err
	}
	err = c.request(ctx, u, func(b *bucket) error {
		o, err := b.StatObject(ctx, u.Bucket, u.Key, minio.StatObjectOptions{})
		file = c.fileOf(u, &o)
		return err
	})
	return file, err
}

// List leaves out the objects that only mark a folder.
func (b backend) List(ctx context.Context, folder, after string, visit func(source.Entry) bool) error {
	c, u, err := b.resolve(folder)
	if err != nil {
		return err
	}
	u = u.Join("")
	options := minio.ListObjectsOptions{Prefix: u.Key, Recursive: true, FetchOwner: new(false)}
	if after != "" {
		options.StartAfter = u.Key + after
	}
	return c.request(ctx, u, func(b *bucket) error {
		for o := range b.ListObjectsIter(ctx, u.Bucket, options) {
			if o.Err != nil {
				return o.Err
			}
			file := c.fileOf(config.S3URL{Bucket: u.Bucket, Key: o.Key}, &o)
			if !strings.HasSuffix(o.Key, "/") && !visit(source.Entry{Name: strings.TrimPrefix(o.Key, u.Key), File: &file}) {
				break
			}
		}
		return ctx.Err()
	})
}

// Open makes no request. Each read is conditional on the file's version.
func (b backend) Open(_ context.Context, file *source.File) (source.Reader, error) {
	c, u, err := b.resolve(file.Path)
	if err != nil {
		return nil, err
	}
	return &reader{c, u, file}, nil
}

type reader struct {
	client *Client
	url    config.S3URL
	file   *source.File
}

// Lanes has no meter, since a range costs one request and no byte beyond it.
func (*reader) Lanes() source.Lanes { return source.Lanes{Stripe: stripe} }

// Finish has nothing to check, since every response has been.
func (*reader) Finish() error { return nil }

func (r *reader) Piece(ctx context.Context, into []byte, offset int64) error {
	return readPiece(ctx, r, into, offset)
}

func readPiece(ctx context.Context, r source.Reader, into []byte, offset int64) error {
	body, err := r.Range(ctx, offset, int64(len(into)))
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.ReadFull(body, into)
	return err
}

func (r *reader) Range(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
	if length == 0 {
		return io.NopCloser(strings.NewReader("")), nil
	}
	var options minio.GetObjectOptions
	if r.file.ETag != "" {
		options.Set("If-Match", `"`+r.file.ETag+`"`)
	}
	options.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	s := &stream{ctx: ctx, left: length, broke: r.broke}
	var got minio.ObjectInfo
	var part string
	err := r.client.request(ctx, r.url, func(b *bucket) error {
		body, o, header, err := b.GetObject(ctx, r.url.Bucket, r.url.Key, options)
		s.ReadCloser, got, part = body, o, header.Get("Content-Range")
		return err
	})
	// Some stores and proxies ignore the condition or the range, so neither is taken on trust.
	size := r.file.Stat.Size
	whole := part == "" && offset == 0 && got.Size == size
	switch {
	case err != nil:
		return nil, err
	case r.client.version(size, &got) != r.file.ObjectVersion:
		err = &failure{r.url.String() + ": the object changed while it was being read", source.ErrChanging}
	case !whole && part != fmt.Sprintf("bytes %d-%d/%d", offset, offset+length-1, size):
		err = r.client.explain(r.url, errors.New("the store did not send the range that was asked for"))
	default:
		return s, nil
	}
	_ = s.Close()
	return nil, err
}

func (r *reader) broke(cause error) error {
	return &failure{fmt.Sprintf("%s: the download kept breaking off: %s", r.url, r.client.keys.scrub(cause.Error())), source.ErrBusy}
}

// stream is the body of one response.
type stream struct {
	io.ReadCloser
	ctx   context.Context
	left  int64
	broke func(cause error) error
}

func (s *stream) Read(data []byte) (int, error) {
	if s.left == 0 {
		return 0, io.EOF
	}
	n, err := s.ReadCloser.Read(data[:min(int64(len(data)), s.left)])
	s.left -= int64(n)
	switch {
	case n > 0 || err == nil:
		return n, nil
	case s.ctx.Err() != nil:
		return 0, s.ctx.Err()
	}
	return 0, s.broke(err)
}
