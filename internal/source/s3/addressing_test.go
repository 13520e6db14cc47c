package s3

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"gofetch/internal/config"
)

func TestTheAddressingStyleOfAProfile(t *testing.T) {
	isolate(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.Host)
		http.ServeContent(w, r, "", time.Now(), strings.NewReader(host+r.URL.Path))
	}))
	defer server.Close()
	const virtual = "s3 =\n  max_concurrent_requests = 9\n  addressing_style = virtual\nregion = US-EAST-04A\n"
	for _, c := range []struct{ profile, file, host, bucket, want string }{
		{"", "", "localhost", "bucket", "localhost/bucket/key"},
		{"", "[default]\n" + virtual, "localhost", "bucket", "bucket.localhost/key"},
		{"cw", "[default]\n[profile  cw]\r\n" + strings.ReplaceAll(virtual, "\n", "\r\n"), "localhost", "bucket", "bucket.localhost/key"},
		{"cw", "[default]\n" + virtual + "[profile cw]\n", "localhost", "bucket", "localhost/bucket/key"},
		{"", "[default]\ns3 =\n  addressing_style = path\n", "localhost", "bucket", "localhost/bucket/key"},
		{"", "[default]\n" + virtual, "127.0.0.1", "bucket", "127.0.0.1/bucket/key"},
		{"", "[default]\n" + virtual, "localhost", "Old_Name", "localhost/Old_Name/key"},
		{"", "[default]\ns3 =\n  use_accelerate_endpoint = true\n", "localhost", "bucket", "localhost/bucket/key"},
	} {
		t.Setenv("AWS_PROFILE", c.profile)
		setFile(t, "AWS_CONFIG_FILE", c.file)
		settings := config.Defaults()
		settings.S3Endpoint = config.Endpoint(strings.Replace(server.URL, "127.0.0.1", c.host, 1))
		client, err := New(settings, Retries{1, time.Minute})
		must(t, err)
		client.transport.Proxy = nil
		client.transport.DialContext = func(context.Context, string, string) (net.Conn, error) { // names below localhost need not resolve
			return net.Dial("tcp", server.Listener.Addr().String())
		}
		if got, _, err := client.Get(t.Context(), config.S3URL{Bucket: c.bucket, Key: "key"}, 100); string(got) != c.want {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
		client.Close()
	}
}

func TestTheHostsOfAmazonsRegions(t *testing.T) {
	isolate(t)
	for _, c := range [][3]string{
		{"eu-west-3", "", "s3.eu-west-3.amazonaws.com"},
		{"ap-future-9", "", "s3.ap-future-9.amazonaws.com"},
		{"cn-future-9", "", "s3.cn-future-9.amazonaws.com.cn"},
		{"eusc-de-east-1", "", "s3.eusc-de-east-1.amazonaws.eu"},
		{"auto", "", "s3.amazonaws.com"},
		{"us-east-2", "use_fips_endpoint = true", "s3-fips.us-east-2.amazonaws.com"},
		{"us-east-2", "use_dualstack_endpoint = true", "s3.dualstack.us-east-2.amazonaws.com"},
		{"us-east-2", "s3 =\n  use_dualstack_endpoint = True", "s3.dualstack.us-east-2.amazonaws.com"},
		{"us-east-2", "s3 =\n  use_accelerate_endpoint = true", "s3-accelerate.amazonaws.com"},
	} {
		setFile(t, "AWS_CONFIG_FILE", "[default]\n"+c[1])
		a := load(t)
		got := a.accelerator("bucket")
		if got == "" {
			got = a.server(c[0]).Host
		}
		if got != c[2] || a.endpoint != "https://s3.amazonaws.com" {
			t.Errorf("%q: got %s for %s", c, got, a.endpoint)
		}
	}
}

// recorder keeps a request, and sends nothing.
type recorder struct{ request *http.Request }

func (r *recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	r.request = request
	return httptest.NewRecorder().Result(), nil
}

func TestARequestForANewRegionIsMovedThereAndSignedAgain(t *testing.T) {
	isolate(t)
	a, sent := load(t), &recorder{}
	for from, to := range map[string]string{
		"bucket.s3.us-east-1.amazonaws.com": "bucket.s3.ap-future-9.amazonaws.com",
		"s3.us-east-1.amazonaws.com":        "s3.ap-future-9.amazonaws.com",
	} {
		request := httptest.NewRequest(http.MethodGet, "https://"+from+"/key", nil)
		request.Header.Set("X-Amz-Content-Sha256", "UNSIGNED-PAYLOAD")
		request.Header.Set("Authorization", "for the other host")
		answer, err := a.inRegion(sent, "ap-future-9", a.keys).RoundTrip(request)
		must(t, err)
		must(t, answer.Body.Close())

		want := httptest.NewRequest(http.MethodGet, "https://"+to+"/key", nil)
		want.Header.Set("X-Amz-Content-Sha256", "UNSIGNED-PAYLOAD")
		at, _ := time.Parse("20060102T150405Z", sent.request.Header.Get("X-Amz-Date"))
		must(t, v4.NewSigner().SignHTTP(t.Context(), aws.Credentials{AccessKeyID: testKey, SecretAccessKey: testSecret}, want, "UNSIGNED-PAYLOAD", "s3", "ap-future-9", at))
		signature := func(r *http.Request) string { return strings.ReplaceAll(r.Header.Get("Authorization"), " ", "") }
		if sent.request.URL.Host != to || signature(sent.request) != signature(want) {
			t.Errorf("%s: sent to %s with %s, want %s", from, sent.request.URL.Host, signature(sent.request), signature(want))
		}
	}
}
