package scheduler

import "testing"

const kB, MB = 1 << 10, 1 << 20

// after is the usage left by some opens of files of one size, each of which read so many bytes in so many runs.
func after(opens int, size, bytes, runs int64) (u Usage) {
	for range opens {
		u.Add(size, bytes, runs, false)
	}
	return u
}

func TestChoose(t *testing.T) {
	whole, records, clips := after(4, 4*MB, 4*MB, 1), after(4, 32*MB, 16*kB, 1), after(4, 4*MB, 64*kB, 2)
	for name, c := range map[string]struct {
		in   Situation
		want Choice
	}{
		"the first file is tried":                        {Situation{Size: 4 * MB, Coming: 1}, Trial},
		"only a few are tried ahead of the job":          {Situation{Size: 4 * MB, Coming: 1, TrialFiles: 2, TrialBytes: 8 * MB}, Defer},
		"more are tried while the job waits":             {Situation{Size: 4 * MB, Waiting: true, TrialFiles: 2, TrialBytes: 8 * MB}, Trial},
		"a program with no loader gets no trials":        {Situation{Size: 4 * MB, Waiting: true, Unnamed: true}, StandAside},
		"a stream waits for its first small shard":       {Situation{Size: 2 * MB, Streamed: true, Waiting: true}, Copy},
		"but not for a large one that cannot last":       {Situation{Size: 200 * MB, Streamed: true, Waiting: true}, StandAside},
		"trials end by number":                           {Situation{Size: 4 * MB, Waiting: true, TrialFiles: 6, TrialBytes: 24 * MB}, StandAside},
		"trials end by bytes":                            {Situation{Size: 32 * MB, Waiting: true, TrialFiles: 2, TrialBytes: 64 * MB}, StandAside},
		"a huge file is never tried":                     {Situation{Size: 1024 * MB, Waiting: true, Fits: true}, StandAside},
		"a stream is taken to read whole files":          {Situation{Size: 1024 * MB, Streamed: true}, Copy},
		"a stream waits for no copy that will not last":  {Situation{Size: 64 * MB, Streamed: true, Waiting: true}, StandAside},
		"nor is it copied with no room to work ahead":    {Situation{Size: 64 * MB, Streamed: true, Crowded: true}, StandAside},
		"files that change under their copies are left":  {Situation{Size: 4 * MB, Usage: whole, Spoiled: true, Waiting: true}, StandAside},
		"a stream that reads headers is left alone":      {Situation{Size: 32 * MB, Streamed: true, Usage: records, Coming: 1}, StandAside},
		"many coming reads pay whatever their size":      {Situation{Size: 64 * MB, Coming: 1000, Fits: true}, Copy},
		"but not if the copy would be evicted first":     {Situation{Size: 64 * MB, Coming: 1000}, Defer},
		"one whole read pays, even with no room":         {Situation{Size: 4 * MB, Usage: whole, Coming: 1}, Copy},
		"what the job is reading is not read again":      {Situation{Size: 4 * MB, Usage: whole, OpenAtSource: true}, Defer},
		"the job does not wait for a slow copy":          {Situation{Size: 900 * MB, Usage: whole, Waiting: true, SlowSize: 500 * MB}, StandAside},
		"a slow copy goes behind for a file read again":  {Situation{Size: 900 * MB, Usage: whole, Waiting: true, SlowSize: 500 * MB, Fits: true, Reads: 1}, CopyBehind},
		"a slow copy is made ahead of the job":           {Situation{Size: 900 * MB, Usage: whole, SlowSize: 500 * MB}, Copy},
		"smaller files are still waited for":             {Situation{Size: 4 * MB, Usage: whole, Waiting: true, SlowSize: 500 * MB}, Copy},
		"records are left alone if the copy cannot last": {Situation{Size: 32 * MB, Usage: records, Reads: 500, Coming: 1500, Waiting: true}, StandAside},
		"records pay once many have been read":           {Situation{Size: 32 * MB, Usage: records, Reads: 100, Coming: 1900, Fits: true}, CopyBehind},
		"a long plan alone is not believed":              {Situation{Size: 32 * MB, Usage: records, Reads: 2, Coming: 2000, Fits: true}, StandAside},
		"one clip does not pay for its recording":        {Situation{Size: 4 * MB, Usage: clips, Coming: 1, Fits: true, Waiting: true}, StandAside},
		"clips in many epochs do":                        {Situation{Size: 4 * MB, Usage: clips, Reads: 6, Coming: 1, Fits: true}, CopyBehind},
		"a file no larger than two reads is copied":      {Situation{Size: 600 * kB, Usage: clips, Coming: 1}, Copy},
	} {
		if got := Choose(c.in); got != c.want {
			t.Errorf("%s: got choice %d, want %d", name, got, c.want)
		}
	}
}

func TestUsageFollowsTheJob(t *testing.T) {
	if u := after(3, 4*MB, 4*kB, 40); !u.Whole() {
		t.Error("forty small reads of 4 MB cost as much as a copy")
	}
	u := after(100, 4*MB, 4*kB, 1)
	if !u.InPart() {
		t.Fatal("a scan of headers reads in part")
	}
	for range 3 {
		u.Add(4*MB, 4*MB, 1, false)
	}
	if !u.Whole() {
		t.Error("three whole reads should outweigh an earlier scan")
	}
	var twice Usage
	for range 10 {
		twice.Add(4*MB, 100, 1, false)
		twice.Add(4*MB, 100, 1, true)
		twice.Add(4*MB, 4*MB, 1, true)
	}
	if !twice.Whole() {
		t.Error("a sample that looks at a header before it reads the file reads it whole")
	}
}
