package idtrace

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"gofetch/internal/ml/torchfile/torchtest"
)

// listIDs reads a trace and lists its requests' ids.
func listIDs(content string, options Options) (string, error) {
	trace, err := Read(strings.NewReader(content), options)
	if err != nil {
		return "", err
	}
	var text []byte
	for _, id := range trace.Requests {
		text = append(trace.AppendID(text, id), ' ')
	}
	return strings.TrimSpace(string(text)), nil
}

func gzipped(content string) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write([]byte(content))
	_ = writer.Close()
	return packed.String()
}

func npy(descr, fortran, shape string, values any) string {
	header := fmt.Sprintf("{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }\n", descr, fortran, shape)
	file := append(binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(header))), header...)
	file, _ = binary.Append(file, binary.LittleEndian, values)
	return string(file)
}

func meta(indices, offsets []int64, tables int, lengths ...int32) string {
	return string(torchtest.Save([]any{
		torchtest.Tensor{Shape: []int{len(indices)}, Values: indices},
		torchtest.Tensor{Shape: []int{len(offsets)}, Values: offsets},
		torchtest.Tensor{Shape: []int{tables, len(lengths) / tables}, Values: lengths},
	}))
}

type example struct {
	content string
	options Options
	want    string
}

var (
	none     = Options{}
	item     = Options{Column: "item"}
	twoBags  = meta([]int64{7, 3, 7}, []int64{0, 2, 2, 2, 2, 2, 3}, 3, 2, 0, 0, 0, 0, 1)
	readable = []example{
		{"7\n3\n7", none, "7 3 7"},
		{"\ufeff7\r\n\r\n 3 \r\n\"7\"\r\n", none, "7 3 7"},
		{"7\r3\r7\r", none, "7 3 7"},
		{"\xff\xfe7\x00\n\x003\x00\n\x00", none, "7 3"},
		{"Trace of day 3\n\nitem id\n7.0\n# a remark\n3.00\n0x7\n", none, "7 3 7"},
		{"Export, March 2024\nid\n7\n3\nid\n7\n", none, "7 3 7"},
		{"id;;\n7;;\n;;\n3;;\n", none, "7 3"},
		{"7.000000000000000000e+00\n1e+05\n", none, "7 100000"},
		{",0\n0,7\n1,3\n", none, "7 3"},
		{"\"\",\"x\"\n\"1\",7\n\"2\",3\n", none, "7 3"},
		{"18446744073709551615\n18446744073709551614\n-1\n1\n9007199254740993.0", none,
			"18446744073709551615 18446744073709551614 -1 1 9007199254740993"},
		{"0 7\n0  3\n1\t7\n", none, "7 3 15"},
		{"sep=;\nTable;Row\n0;7\n1;7\n", none, "7 15"},
		{"id,remarks\n7,fine\n3,\n", none, "7 3"},
		{"Title;;\nExported;2024\ntable;id\n0;7\n1;7\n", none, "7 15"},
		{"Title\nExported 2024\nid\n7\n3\n", none, "7 3"},
		{"0\t7\n1 7\n", none, "7 15"},
		{"row,table_id\n7,0\n7,1\n", none, "7 15"},
		{"0 18446744073709551615\n1 1\n", none, "18446744073709551615 18446744073709551617"},
		{"user,Item,note\nann,7,\"a, b\nc\"\nbob,3,\n", item, "7 3"},
		{"Views\nprice;item\n1,50;7\n2,25;3\n", item, "7 3"},
		{"item,1,2\n7,0,0\n3,0,0\n", item, "7 3"},
		{"GET /a 7\nGET /b 3\n", Options{Column: "3"}, "7 3"},
		{"time,item\n2024-01-01 10:00,7\n", item, "7"},
		{"9,7,0\n9,7,1\n", Options{Column: "2", TableColumn: "3"}, "7 15"},
		{gzipped("7\n") + gzipped("3\n"), none, "7 3"},
		{npy("<i2", "False", "2,", []int16{7, -3}), none, "7 -3"},
		{npy(">u2", "False", "1,", []byte{1, 0}), none, "256"},
		{npy("<f4", "False", "2, 2", []float32{0, 7, 1, 7}), none, "7 15"},
		{npy("<i8", "True", "2, 2", []int64{0, 1, 7, 7}), none, "7 15"},
		{npy("<i8", "True", "2, 3", []int64{7, 7, 9, 9, 0, 1}), Options{Column: "1", TableColumn: "3"}, "7 15"},
		{twoBags, none, "7 3 15"},
		{gzipped(twoBags), none, "7 3 15"},
	}
	refused = []example{
		{"", none, "empty"},
		{"id\n\n", none, "empty"},
		{"ann\nbob\ncy\n", none, `line 2: "bob" holds no id`},
		{"12x\n3\n", none, `line 1: "12x" is not a whole number`},
		{"id\nNaN\n3\n", none, "line 2"},
		{"1\n\n2.5\n", none, "line 3"},
		{"1\n1.000\n", none, `line 2: "1.000" could be a decimal or 1000`},
		{"1\n1,234\n", none, "line 2: it has 2 cells"},
		{"1\n1.23457E+15\n", none, "line 2: \"1.23457E+15\" may have lost digits"},
		{"18446744073709551616\n", none, "at most 64 bits"},
		{"0 1\n2\n", none, "line 2"},
		{"0 1\n1 -2\n", none, "line 2: index -2 is out of range"},
		{"1700000000 5\n", none, "table 1700000000 is out of range"},
		{"user,item\n1,2\n", none, "choose the ids with --column"},
		{"id\nabc\n1\n", none, "line 2"},
		{"id\n1,234\n5,678\n", none, "line 2: it has 2 cells"},
		{"1\n#N/A\n", none, "line 2"},
		{"day,item\nMon,2\nTotal,2\n", item, "line 3: \"Total\" marks a sum"},
		{"1,2,3\n", none, "3 unnamed columns"},
		{"user,thing\n1,2\n", item, `no column "item"`},
		{"item,item\n1,2\n", item, "several columns"},
		{"user,item\nann,\nbob,3\n", item, "line 2"},
		{"user,item\nann,x\nbob,3\n", item, "line 2"},
		{"user,item\n1,2\n\"3,4\n5,6\n", item, "line 3: a quote is opened"},
		{"1\n" + strings.Repeat("1", MaxLineBytes+1), none, "line 2 is longer"},
		{"\x7fELF\x00\x00", none, "not text"},
		{gzipped("123\n456\n")[:20], none, "gzip stream is truncated"},
		{npy("<i8", "False", "3,", []int64{1}), none, "row 1: the file is truncated"},
		{npy("<i8", "False", "99999999999999999999,", []int64{}), none, "claims more than"},
		{npy("<i8", "False", "1,", []int64{1, 2}), none, "more bytes follow"},
		{npy("|O", "False", "1,", []int64{1}), none, "must be integers"},
		{npy("<f8", "False", "1,", []float64{1 << 53}), none, "too large to be exact"},
		{twoBags[:len(twoBags)-9], none, "truncated"},
		{meta([]int64{-1}, []int64{0, 1}, 1, 1), none, "indices: entry 0: index -1 is out of range"},
		{meta([]int64{1}, []int64{0, 5}, 1, 1), none, "offsets: entry 1: 5 is out of range"},
		{meta([]int64{1, 1}, []int64{0, 2, 1, 2}, 1, 2, 0, 1), none, "offsets must rise"},
		{meta([]int64{1}, []int64{0, 1}, 1, 2), none, "lengths: entry 0"},
		{meta([]int64{}, []int64{0, 0}, 1, 0), none, "empty"},
		{string(torchtest.Save([]any{1, 2, 3})), none, "must hold the tensors"},
	}
)

func TestTracesAsPeopleSaveThem(t *testing.T) {
	for _, e := range readable {
		if got, err := listIDs(e.content, e.options); err != nil || got != e.want {
			t.Errorf("%.70q: got %q, %v; want %q", e.content, got, err, e.want)
		}
	}
}

func TestBrokenTracesAreNamed(t *testing.T) {
	var positions strings.Builder
	for i := range 20 {
		fmt.Fprintf(&positions, "%d,7\n", i)
	}
	for _, e := range append(refused, example{positions.String(), none, "never repeats"}) {
		if got, err := listIDs(e.content, e.options); err == nil || !strings.Contains(err.Error(), e.want) {
			t.Errorf("%.70q: got %q, %v; want the error %q", e.content, got, err, e.want)
		}
	}
}

func TestEqualPairsAndOnlyThoseShareAnID(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rows := rapid.SliceOfN(rapid.Uint64(), 1, 50).Draw(t, "rows")
		separator := rapid.SampledFrom([]string{" ", "\t", ",", "; "}).Draw(t, "separator")
		stride := rapid.IntRange(1, 999).Draw(t, "stride")
		var text strings.Builder
		var want []uint32
		ids := map[string]uint32{}
		for i := range rapid.IntRange(1, 5000).Draw(t, "length") {
			line := fmt.Sprint(i/2*stride%97, separator, rows[i*i%len(rows)], "\n")
			if _, known := ids[line]; !known {
				ids[line] = uint32(len(ids))
			}
			text.WriteString(line)
			want = append(want, ids[line])
		}
		if trace, err := Read(strings.NewReader(text.String()), none); err != nil || !slices.Equal(trace.Requests, want) {
			t.Fatalf("the ids differ, or %v", err)
		}
	})
}

func checkDense(t *testing.T, content string, options Options) {
	trace, err := Read(strings.NewReader(content), options)
	if err != nil {
		return
	}
	seen := map[string]uint32{}
	for _, id := range trace.Requests {
		text := string(trace.AppendID(nil, id))
		if _, known := seen[text]; !known {
			seen[text] = uint32(len(seen))
		}
		if seen[text] != id {
			t.Fatalf("id %s has the numbers %d and %d", text, seen[text], id)
		}
	}
}

// FuzzRead covers text, gzip, .npy and .pt, which it has seeds of.
func FuzzRead(f *testing.F) {
	for _, e := range slices.Concat(readable, refused) {
		if len(e.content) < 2000 {
			f.Add(e.content, e.options.Column, e.options.TableColumn)
		}
	}
	f.Fuzz(func(t *testing.T, content, column, table string) { checkDense(t, content, Options{column, table}) })
}

// FuzzBags gets past a .pt file's checksums.
func FuzzBags(f *testing.F) {
	f.Add([]byte{7, 3, 7}, []byte{0, 2, 3}, []byte{2, 1}, uint8(1))
	f.Fuzz(func(t *testing.T, indices, offsets, lengths []byte, tables uint8) {
		checkDense(t, meta(widen[int64](indices), widen[int64](offsets), int(tables)+1, widen[int32](lengths)...), none)
	})
}

func widen[T int32 | int64](small []byte) (wide []T) {
	for _, value := range small {
		wide = append(wide, T(int8(value)))
	}
	return wide
}
