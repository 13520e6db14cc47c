package s3

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"

	"gofetch/internal/config"
	"gofetch/internal/source"
)

// Get returns up to limit bytes of an object, which are not nil, and its age in whole seconds by the store's clock.
// It fails with source.ErrChanging if the object breaks off, as it does in stores that overwrite in place.
func (c *Client) Get(ctx context.Context, u config.S3URL, limit int64) (value []byte, age time.Duration, err error) {
	var torn bool
	err = c.request(ctx, u, func(b *bucket) error {
		body, o, header, err := b.GetObject(ctx, u.Bucket, u.Key, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer body.Close()
		if now, err := http.ParseTime(header.Get("Date")); err == nil {
			age = now.Sub(o.LastModified)
		}
		buffer := bytes.NewBuffer(make([]byte, 0, min(max(o.Size, 0), limit)+bytes.MinRead))
		_, err = buffer.ReadFrom(io.LimitReader(body, limit))
		value, torn = buffer.Bytes(), errors.Is(err, io.ErrUnexpectedEOF)
		return err
	})
	if torn {
		return nil, 0, source.ErrChanging
	}
	return value, age, err
}

// Put writes an object in one request. With ifAbsent, one that exists makes it fail with source.ErrChanging.
func (c *Client) Put(ctx context.Context, u config.S3URL, value []byte, ifAbsent bool) error {
	options := minio.PutObjectOptions{DisableContentSha256: true}
	if ifAbsent {
		options.SetMatchETagExcept("*")
	}
	return c.request(ctx, u, func(b *bucket) error {
		_, err := b.PutObject(ctx, u.Bucket, u.Key, bytes.NewReader(value), int64(len(value)), "", "", options)
		return err
	})
}

// Remove deletes an object.
func (c *Client) Remove(ctx context.Context, u config.S3URL) error {
	return c.request(ctx, u, func(b *bucket) error { return b.RemoveObject(ctx, u.Bucket, u.Key, minio.RemoveObjectOptions{}) })
}
