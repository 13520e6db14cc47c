package host

import "testing"

func TestWhichMountsShowBuckets(t *testing.T) {
	for line, want := range map[string]struct {
		shows  bool
		bucket string
	}{
		"fuse my-training_data.v2":     {true, "my-training_data.v2"},
		"fuse _":                       {true, "_"},
		"fuse mountpoint-s3":           {true, ""},
		"fuse.gcsfuse my-bucket":       {true, ""},
		"fuse /dev/fuse":               {},
		"fuse mfs#master:9421":         {},
		"fuse cvmfs2":                  {},
		"fuse.ceph-fuse ceph-fuse":     {},
		"gpfs looks-like-a-bucket-too": {},
	} {
		m := parseMounts("2301 2290 0:412 / /data rw,nosuid,nodev,relatime - " + line + " rw,user_id=0,group_id=0,default_permissions,allow_other\n")[0]
		if m.ShowsBucket() != want.shows || m.Bucket() != want.bucket {
			t.Errorf("%s: %v, %q", line, m.ShowsBucket(), m.Bucket())
		}
	}
}
