package protocol

import (
	"regexp"
	"strings"
)

// Client is the way by which one of the job's S3 clients reaches one bucket. It is kept in memory only.
type Client struct {
	// Root is ObjectRoot, a label and the bucket. Below it are the names of the objects that this client reads.
	Root string `json:"root"`
	// Owner stands for the endpoint, the identity and the options. A root belongs to the first owner that claims it.
	Owner string `json:"owner"`
	// URL is the bucket's, with a final slash. Without it, a scout only asks whether the root is this owner's.
	URL string `json:"url"`
	// Unusable says that the job reads this bucket for itself, so that no client is to be waited for.
	Unusable bool `json:"unusable"`
	// Endpoint is the store's, as a part of each object's version.
	Endpoint string `json:"endpoint"`
	Region   string `json:"region"`
	// Redirected says that the store has named the region.
	Redirected bool `json:"redirected"`
	// Keys are empty for an anonymous client. Recheck says that they may allow less than the owner's earlier ones.
	Keys    Keys              `json:"keys"`
	Recheck bool              `json:"recheck"`
	Headers map[string]string `json:"headers"`
	// Authorities is the path of the certificates to trust, or empty if the client verifies none.
	Authorities string `json:"authorities"`
	Proxy       string `json:"proxy"`
}

// Keys sign requests.
type Keys struct {
	ID     string `json:"id"`
	Secret string `json:"secret"`
	Token  string `json:"token"`
}

// Object is an object's name on the board, taken apart.
type Object struct {
	Root, Bucket, Key string
	// Range is as in HTTP's header, such as "0-99", "100-" or "-8", if the name stands for a part of the object.
	Range string
}

// IsObject reports whether a name stands for an object that the job reads with a client of its own.
func IsObject(name string) bool { return strings.HasPrefix(name, ObjectRoot) }

// ParseObject takes apart the name of an object, or of a folder of them.
func ParseObject(name string) (o Object, ok bool) {
	rest, ok := strings.CutPrefix(name, ObjectRoot)
	label, rest, _ := strings.Cut(rest, "/")
	o.Bucket, o.Key, _ = strings.Cut(rest, "/")
	if !ok || label == "" || o.Bucket == "" {
		return Object{}, false
	}
	o.Root = ObjectRoot + label + "/" + o.Bucket
	if part, isPart := strings.CutSuffix(o.Key, PartSuffix); isPart {
		at := strings.LastIndexByte(part, '@')
		if at < 1 || at == len(part)-1 {
			return Object{}, false
		}
		o.Key, o.Range = part[:at], part[at+1:]
	}
	return o, true
}

// URL is the whole object's. The job notes its own writes under it.
func (o Object) URL() string { return "s3://" + o.Bucket + "/" + o.Key }

var objectRoots = regexp.MustCompile(regexp.QuoteMeta(ObjectRoot) + `[^/\s"]+/?`)

// WithURLs writes the names of objects in a text as s3:// URLs.
func WithURLs(text string) string {
	if !strings.Contains(text, ObjectRoot) {
		return text
	}
	return objectRoots.ReplaceAllLiteralString(text, "s3://")
}

// putHeader adds an object's header to the ring of them, and returns its place. The end moves first,
// so that a reader can tell afterwards whether what it has read was being overwritten.
func (b *Board) putHeader(header string) uint64 {
	at := b.headersEnd.Add(uint64(len(header))) - uint64(len(header))
	written := copy(b.headers[at%headerBytes:], header)
	copy(b.headers[:], header[written:])
	return at
}
