package protocol

import (
	"strings"
	"testing"
)

func TestTheNamesOfObjects(t *testing.T) {
	const root = ObjectRoot + "host:9000/bucket"
	for name, want := range map[string]Object{
		root:                           {root, "bucket", "", ""},
		root + "/a/b@c.jpg":            {root, "bucket", "a/b@c.jpg", ""},
		root + "/a@b@0-9" + PartSuffix: {root, "bucket", "a@b", "0-9"},
		root + "/a" + PartSuffix:       {},
		ObjectRoot + "host":            {},
		"/data/bucket/key":             {},
	} {
		if got, ok := ParseObject(name); got != want || ok != (want != Object{}) || ok && NotData(name) {
			t.Errorf("%s: %+v, %v", name, got, ok)
		}
	}
	if got := WithURLs(`files in "` + root + `/set" and /data`); got != `files in "s3://bucket/set" and /data` {
		t.Error(got)
	}
}

func FuzzParseObject(f *testing.F) {
	f.Add("host/bucket/key@1-" + PartSuffix)
	f.Fuzz(func(t *testing.T, rest string) {
		o, ok := ParseObject(ObjectRoot + rest)
		name := o.Root + "/" + o.Key
		if o.Range != "" {
			name += "@" + o.Range + PartSuffix
		}
		if ok && name != ObjectRoot+rest && o.Root != ObjectRoot+rest {
			t.Errorf("%q became %+v", rest, o)
		}
	})
}

func TestAHeaderMayWrapRoundItsRing(t *testing.T) {
	b := newBoard(t)
	b.putHeader(strings.Repeat("-", headerBytes-3))
	if at := b.putHeader("abcdef"); at != headerBytes-3 || string(b.headers[at:])+string(b.headers[:4]) != "abcdef-" {
		t.Errorf("at %d: %q and %q", at, b.headers[at:], b.headers[:4])
	}
}
