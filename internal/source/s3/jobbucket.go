package s3

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"gofetch/internal/protocol"
	"gofetch/internal/source"
)

// emptyPayload is the SHA-256 of nothing.
const emptyPayload = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

// jobBucket makes each request once, as one of the job's clients would make it. It does not go through minio-go, which
// chooses hosts and regions for itself and keeps only some of a response's header.
type jobBucket struct {
	client    atomic.Pointer[protocol.Client]
	transport *http.Transport
}

func newJobBucket(c *protocol.Client, connections int, silence time.Duration) (*jobBucket, error) {
	trust := &tls.Config{InsecureSkipVerify: c.Authorities == ""} //nolint:gosec // as the job's client was told to
	if c.Authorities != "" && strings.HasPrefix(c.URL, "https:") {
		bundle, err := os.ReadFile(c.Authorities)
		if trust.RootCAs = x509.NewCertPool(); err != nil || !trust.RootCAs.AppendCertsFromPEM(bundle) {
			return nil, fmt.Errorf("no certificates can be read from %q", c.Authorities)
		}
	}
	b := &jobBucket{transport: newTransport(connections, silence, trust)}
	b.transport.Proxy = nil
	if c.Proxy != "" {
		proxy, err := url.Parse(c.Proxy)
		if err != nil {
			return nil, errors.New("the client's proxy is no URL") // the cause would quote its password
		}
		b.transport.Proxy = http.ProxyURL(proxy)
	}
	tapConnections(b.transport)
	b.client.Store(c)
	return b, nil
}

// update takes a later message of the same owner's, and reports whether earlier checks no longer hold.
func (b *jobBucket) update(c *protocol.Client) (stale bool) {
	before, next := b.client.Load(), *c
	if before.Redirected && !c.Redirected { // each new client tries the wrong region first
		next.URL, next.Region, next.Redirected = before.URL, before.Region, true
	}
	b.client.Store(&next)
	return next.Redirected != before.Redirected || next.Recheck && next.Keys != before.Keys
}

// response has a status of 200 or 206, and the header's bytes if they could be seen.
type response struct {
	*http.Response
	raw []byte
}

func (b *jobBucket) do(ctx context.Context, method string, o protocol.Object, query url.Values, header map[string]string) (response, error) {
	c, target := b.client.Load(), s3utils.EncodePath(o.Key)
	if query != nil {
		target = "?" + s3utils.QueryEncode(query)
	}
	ctx, raw := tapHeader(ctx)
	request, err := http.NewRequestWithContext(ctx, method, c.URL+target, nil)
	if err != nil {
		return response{}, leftToJob(o, "its URL is not valid")
	}
	for _, fields := range []map[string]string{{"Accept-Encoding": "identity", "User-Agent": "gofetch"}, c.Headers, header} {
		for name, value := range fields {
			request.Header.Set(name, value)
		}
	}
	if query != nil {
		request.Header.Del("X-Amz-Checksum-Mode")
	}
	if c.Keys.ID != "" {
		request.Header.Set("X-Amz-Content-Sha256", emptyPayload)
		keys := aws.Credentials{AccessKeyID: c.Keys.ID, SecretAccessKey: c.Keys.Secret, SessionToken: c.Keys.Token}
		// A signer that was kept would go on with an old secret under the same key id.
		signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
		if signer.SignHTTP(ctx, keys, request, emptyPayload, "s3", c.Region, time.Now()) != nil {
			return response{}, leftToJob(o, "its request cannot be signed")
		}
	}
	got, err := b.transport.RoundTrip(request)
	switch {
	case err != nil:
		return response{}, cmp.Or(ctx.Err(), b.broke(o, err))
	case got.StatusCode != http.StatusOK && got.StatusCode != http.StatusPartialContent:
		return response{}, refusal(o, got)
	}
	return response{got, raw()}, nil
}

// leftToJob is an error for an object of which the job's own client is to make what it will. It is no fault of the store's.
func leftToJob(o protocol.Object, reason string) error {
	return &failure{o.URL() + ": " + reason, fs.ErrPermission}
}

// broke explains a failure of the connection. One that quotes a garbled response could quote the request too.
func (b *jobBucket) broke(o protocol.Object, cause error) error {
	kind, c := generalKind(cause), b.client.Load()
	if errors.Is(cause, io.EOF) {
		kind = source.ErrBusy
	}
	secrets := keys{recent: []aws.Credentials{{AccessKeyID: c.Keys.ID, SecretAccessKey: c.Keys.Secret, SessionToken: c.Keys.Token}}}
	return &failure{fmt.Sprintf("%s: no answer from %s: %s", o.URL(), c.Endpoint, secrets.scrub(cause.Error())), kind}
}

// refusal passes on only the status, since a store's message can repeat the request.
func refusal(o protocol.Object, got *http.Response) error {
	defer got.Body.Close()
	var answer minio.ErrorResponse
	body, _ := io.ReadAll(io.LimitReader(got.Body, 64<<10)) // read to its end, the connection can be used again
	_ = xml.Unmarshal(body, &answer)                        // the answer to a HEAD has none
	answer.StatusCode = got.StatusCode
	reason := fmt.Sprintf("the store answered with status %d", got.StatusCode)
	switch {
	case got.StatusCode == http.StatusNotFound:
		return &failure{o.URL() + ": no such object", ErrNoObject}
	case got.StatusCode == http.StatusPreconditionFailed:
		return changed(o)
	case mayPass(answer) && answer.Code != "ExpiredToken": // only the job can renew its keys
		return &failure{o.URL() + ": " + reason, generalKind(answer)}
	}
	return leftToJob(o, reason)
}

func changed(o protocol.Object) error {
	return &failure{o.URL() + ": the object changed while it was being read", source.ErrChanging}
}

type listingPage struct {
	Contents              []struct{ Key string }
	CommonPrefixes        []struct{ Prefix string }
	NextContinuationToken string
}

// List gives names only, since a listing does not show that an object may be read.
// It always starts at the beginning, since not every store can start elsewhere in a listing by folders.
func (b *jobBucket) List(ctx context.Context, folder, after string, visit func(source.Entry) bool) error {
	o, _ := protocol.ParseObject(strings.TrimSuffix(folder, "/") + "/")
	query := url.Values{"list-type": {"2"}, "delimiter": {"/"}, "prefix": {o.Key}}
	for {
		got, err := b.do(ctx, http.MethodGet, o, query, nil)
		if err != nil {
			return err
		}
		var page listingPage
		body, err := io.ReadAll(io.LimitReader(got.Body, 16<<20))
		if _ = got.Body.Close(); err != nil {
			return cmp.Or(ctx.Err(), b.broke(o, err))
		} else if xml.Unmarshal(body, &page) != nil {
			return leftToJob(o, "its listing cannot be understood")
		}
		types := map[string]fs.FileMode{}
		for _, below := range page.CommonPrefixes {
			types[strings.TrimSuffix(strings.TrimPrefix(below.Prefix, o.Key), "/")] = fs.ModeDir
		}
		for _, object := range page.Contents {
			types[strings.TrimPrefix(object.Key, o.Key)] = 0
		}
		for _, name := range slices.Sorted(maps.Keys(types)) {
			if name > after && !visit(source.Entry{Name: name, Type: types[name]}) {
				return nil
			}
		}
		if page.NextContinuationToken == "" || page.NextContinuationToken == query.Get("continuation-token") {
			return nil
		}
		query.Set("continuation-token", page.NextContinuationToken)
	}
}
