package s3

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"github.com/minio/minio-go/v7/pkg/signer"

	"gofetch/internal/config"
)

const (
	amazon      = "https://s3.amazonaws.com"
	firstRegion = "us-east-1"
)

var (
	amazonRegion = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-\d+$`)
	hostLabels   = regexp.MustCompile(`^[a-z0-9-]+(\.[a-z0-9-]+)*$`)
)

// addressing decides which host a bucket's requests go to.
type addressing struct {
	// endpoint is a part of each object's version, so it is the same for all of Amazon's regions.
	endpoint string
	style    string // "virtual", "path", or anything else for what suits the store
	// These choose among Amazon's hosts.
	dualStack, fips, accelerate bool
}

func newAddressing(endpoint config.Endpoint, chain aws.Config, files awsFiles) addressing {
	variables, profile := sourceOf[awsconfig.EnvConfig](chain), sourceOf[awsconfig.SharedConfig](chain)
	settings := files.s3Settings(profile.Profile)
	a := addressing{
		endpoint: cmp.Or(string(endpoint), amazon), style: settings["addressing_style"],
		dualStack:  cmp.Or(variables.UseDualStackEndpoint, profile.UseDualStackEndpoint) == aws.DualStackEndpointStateEnabled,
		fips:       cmp.Or(variables.UseFIPSEndpoint, profile.UseFIPSEndpoint) == aws.FIPSEndpointStateEnabled,
		accelerate: settings["use_accelerate_endpoint"] == "true",
	}
	if value, set := settings["use_dualstack_endpoint"]; set {
		a.dualStack = value == "true"
	}
	return a
}

// server returns the scheme and host that serve a region.
func (a addressing) server(region string) url.URL {
	scheme, host, _ := strings.Cut(a.endpoint, "://")
	if a.endpoint == amazon && amazonRegion.MatchString(region) {
		host = a.amazonHost(region)
	}
	return url.URL{Scheme: scheme, Host: host}
}

func (a addressing) amazonHost(region string) string {
	service, domain := "s3", "amazonaws.com"
	if a.fips {
		service += "-fips"
	}
	if a.dualStack {
		service += ".dualstack"
	}
	// A region's services share a domain, and the SDK can tell it from the form of a name that it has never seen.
	if other, err := sts.NewDefaultEndpointResolverV2().ResolveEndpoint(context.Background(), sts.EndpointParameters{Region: &region}); err == nil {
		domain = strings.TrimPrefix(other.URI.Host, "sts."+region+".")
	}
	return service + "." + region + "." + domain
}

// lookup says whether a bucket is named in the host or in the path. A name that no host or certificate can hold goes in the path.
func (a addressing) lookup(server url.URL, bucket string) minio.BucketLookupType {
	fits := hostLabels.MatchString(bucket) && net.ParseIP(server.Hostname()) == nil && (server.Scheme == "http" || !strings.Contains(bucket, "."))
	switch {
	case a.accelerator(bucket) != "":
		return minio.BucketLookupDNS
	case a.style == "path" || !fits:
		return minio.BucketLookupPath
	case a.style == "virtual" || a.endpoint == amazon:
		return minio.BucketLookupDNS
	}
	return minio.BucketLookupAuto
}

// accelerator returns the host of Amazon's Transfer Acceleration if a bucket is to be read through it, or "".
func (a addressing) accelerator(bucket string) string {
	switch {
	case !a.accelerate || a.fips || a.endpoint != amazon || strings.Contains(bucket, "."):
		return ""
	case a.dualStack:
		return "s3-accelerate.dualstack.amazonaws.com"
	}
	return "s3-accelerate.amazonaws.com"
}

// inRegion returns a transport that takes a region's requests to that region.
// minio-go has a fixed list of Amazon's regions, and addresses any other as us-east-1 whatever host it was given.
func (a addressing) inRegion(next http.RoundTripper, region string, k *keys) http.RoundTripper {
	if region == firstRegion || !amazonRegion.MatchString(region) || !s3utils.IsAmazonEndpoint(a.server(region)) {
		return next
	}
	a.fips = false // minio-go leaves such a host as it is
	return &readdressing{next, a.amazonHost(firstRegion), a.amazonHost(region), region, k}
}

// readdressing moves requests from one host to another, and signs them for it.
type readdressing struct {
	next             http.RoundTripper
	from, to, region string
	keys             *keys
}

func (t *readdressing) RoundTrip(r *http.Request) (*http.Response, error) {
	bucket, misplaced := strings.CutSuffix(r.URL.Host, t.from)
	if !misplaced {
		return t.next.RoundTrip(r)
	}
	c, err := t.keys.Retrieve()
	if err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	r.Host, r.URL.Host = bucket+t.to, bucket+t.to
	return t.next.RoundTrip(signer.SignV4(*r, c.AccessKeyID, c.SecretAccessKey, c.SessionToken, t.region))
}
