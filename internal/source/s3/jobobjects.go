package s3

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

// bodyKept is how long the body that came with a check waits to be read.
const bodyKept = time.Second

type readFollows struct{}

// BeforeReading marks a Stat of JobClients as likely to be followed by a read. One GET then does for both, so that
// an object costs the one round trip that the job's own request would.
func BeforeReading(ctx context.Context) context.Context {
	return context.WithValue(ctx, readFollows{}, true)
}

// PlaceOf returns what the cache and the shared store call an object, or a part of one.
func PlaceOf(o protocol.Object) source.Place {
	if o.Range == "" {
		return source.Place{Real: o.URL(), Name: o.URL()}
	}
	return source.Place{Real: o.URL(), Name: o.URL() + "\x00" + o.Range}
}

func (b *jobBucket) Stat(ctx context.Context, name string, fresh func(source.Place) bool) (source.File, error) {
	o, ok := protocol.ParseObject(name)
	if !ok || o.Key == "" {
		return source.File{}, ErrNoObject
	}
	if ctx.Value(readFollows{}) == nil || fresh != nil && fresh(PlaceOf(o)) {
		return b.look(ctx, name, o)
	}
	header := map[string]string{}
	if o.Range != "" {
		header["Range"] = "bytes=" + o.Range
	}
	got, err := b.do(ctx, http.MethodGet, o, nil, header)
	if err != nil {
		return source.File{}, err
	}
	file, err := b.describe(name, o, got)
	if err != nil {
		_ = got.Body.Close()
		return file, err
	}
	file.Body = source.Keep(got.Body, bodyKept)
	return file, nil
}

// look checks an object with two requests at once. Only a HEAD gives the checksums without the bytes,
// and only a GET shows that the client may have them.
func (b *jobBucket) look(ctx context.Context, name string, o protocol.Object) (source.File, error) {
	proof := make(chan error, 1)
	go func() { proof <- b.prove(ctx, o, map[string]string{"Range": "bytes=0-0"}) }()
	got, err := b.do(ctx, http.MethodHead, o, nil, nil)
	refused := <-proof
	if err != nil {
		return source.File{}, err
	}
	_ = got.Body.Close()
	if refused != nil && got.ContentLength == 0 { // an empty object has no range
		refused = b.prove(ctx, o, nil)
	}
	if refused != nil {
		return source.File{}, refused
	}
	return b.describe(name, o, got)
}

func (b *jobBucket) prove(ctx context.Context, o protocol.Object, header map[string]string) error {
	got, err := b.do(ctx, http.MethodGet, o, nil, header)
	if err != nil {
		return err
	}
	_, _ = io.CopyN(io.Discard, got.Body, 2) // so that the connection can be used again
	return got.Body.Close()
}

// span is the bytes that a response holds, of an object of some size.
type span struct{ offset, length, size int64 }

func spanOf(got *http.Response) (s span, ok bool) {
	if got.StatusCode == http.StatusOK && got.Header.Get("Content-Range") == "" {
		return span{0, got.ContentLength, got.ContentLength}, got.ContentLength >= 0
	}
	var last int64
	n, _ := fmt.Sscanf(got.Header.Get("Content-Range"), "bytes %d-%d/%d", &s.offset, &last, &s.size)
	s.length = last + 1 - s.offset
	return s, n == 3 && s.offset >= 0 && s.length > 0 && last < s.size
}

// resolve applies the text of a Range header, or nothing, to an object's size.
func resolve(text string, size int64) (span, bool) {
	if text == "" {
		return span{0, size, size}, true
	}
	from, to, found := strings.Cut(text, "-")
	first, badFirst := strconv.ParseUint(cmp.Or(from, "0"), 10, 62)
	last, badLast := strconv.ParseUint(cmp.Or(to, "0"), 10, 62)
	start, end := int64(first), size
	if from == "" {
		start = max(size-int64(last), 0)
	} else if to != "" {
		end = min(int64(last)+1, size)
	}
	return span{start, end - start, size}, found && badFirst == nil && badLast == nil && start < end
}

// version is the one that Client.version gives the same object, so that what `gofetch warm` has copied serves the job.
func (b *jobBucket) version(size int64, h http.Header) uint64 {
	modified, _ := http.ParseTime(h.Get("Last-Modified")) // describe has refused an object without it
	return versionOf(b.client.Load().Endpoint, size, cmp.Or(strings.Trim(h.Get("ETag"), `"`), fmt.Sprint(modified.Unix())))
}

func (b *jobBucket) describe(name string, o protocol.Object, got response) (source.File, error) {
	sent, sized := spanOf(got.Response)
	wanted, fits := resolve(o.Range, sent.size)
	modified, err := http.ParseTime(got.Header.Get("Last-Modified"))
	if !sized || !fits || err != nil || got.Request.Method == http.MethodGet && sent != wanted {
		return source.File{}, leftToJob(o, "the store did not send its length, its time or the range that was asked for")
	}
	header, ok := b.headerText(got, sent.size)
	if !ok {
		return source.File{}, leftToJob(o, "its header cannot be passed on")
	}
	file := source.Object(name, wanted.length, modified.UnixNano(), got.Header.Get("ETag"), b.version(sent.size, got.Header))
	file.Place, file.Header, file.Offset, file.WholeSize = PlaceOf(o), header, wanted.offset, sent.size
	return file, nil
}

// headerText gives the header of a response for the whole object, a field to a line.
func (b *jobBucket) headerText(got response, size int64) (string, bool) {
	var text strings.Builder
	fmt.Fprintf(&text, "Content-Length: %d\n", size)
	spellings := spellingsIn(got.raw)
	for _, name := range slices.Sorted(maps.Keys(got.Header)) {
		spelled, seen := spellings[name]
		switch {
		case name == "Content-Length" || name == "Content-Range":
			continue
		case seen:
		case strings.HasPrefix(name, "X-Amz-Meta-") && b.client.Load().Endpoint != amazon:
			return "", false // boto3 gives these names as they are spelled, and only Amazon is known to use lower case
		default:
			spelled = strings.ToLower(name)
		}
		for _, value := range got.Header[name] {
			text.WriteString(spelled + ": " + value + "\n")
		}
	}
	return text.String(), text.Len() <= protocol.HeaderLimit
}

// Open makes no request. Each read is conditional on the file's version.
func (b *jobBucket) Open(_ context.Context, file *source.File) (source.Reader, error) {
	o, _ := protocol.ParseObject(file.Path)
	return &jobReader{b, o, file}, nil
}

type jobReader struct {
	bucket *jobBucket
	object protocol.Object
	file   *source.File
}

func (*jobReader) Lanes() source.Lanes { return source.Lanes{Stripe: stripe} }

func (*jobReader) Finish() error { return nil }

func (r *jobReader) Piece(ctx context.Context, into []byte, offset int64) error {
	return readPiece(ctx, r, into, offset)
}

func (r *jobReader) Range(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
	s := &stream{ctx: ctx, left: length, broke: func(err error) error {
		return &failure{r.bucket.broke(r.object, err).Error(), source.ErrBusy}
	}}
	if offset == 0 {
		s.ReadCloser = r.file.Body.Take()
	}
	if s.ReadCloser != nil {
		return s, nil
	} else if length == 0 {
		return http.NoBody, nil
	}
	wanted := span{r.file.Offset + offset, length, r.file.WholeSize}
	header := map[string]string{"Range": fmt.Sprintf("bytes=%d-%d", wanted.offset, wanted.offset+length-1)}
	if strings.HasPrefix(r.file.ETag, `"`) { // a weak one never matches
		header["If-Match"] = r.file.ETag
	}
	got, err := r.bucket.do(ctx, http.MethodGet, r.object, nil, header)
	if err != nil {
		return nil, err
	}
	// Some stores and proxies ignore the condition or the range, so neither is taken on trust.
	switch sent, ok := spanOf(got.Response); {
	case ok && r.bucket.version(sent.size, got.Header) != r.file.ObjectVersion:
		err = changed(r.object)
	case !ok || sent != wanted:
		err = leftToJob(r.object, "the store did not send the range that was asked for")
	default:
		s.ReadCloser = got.Body
		return s, nil
	}
	_ = got.Body.Close()
	return nil, err
}
