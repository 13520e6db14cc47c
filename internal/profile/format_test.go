package profile

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"reflect"
	"testing"
)

const stored1 = "gofetch profile 1\x00python train.py in /home\x00o 0 0 /env/a /b\xff\n.pyc\x00m 131072 4096 /env/lib.so\x00x 0 0 /data\x00r 8 4194304 2 /data/a\x00"

func zipped(text []byte) io.Reader {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(text)
	_ = w.Close()
	return &out
}

func TestVersion1IsRead(t *testing.T) {
	want := Profile{"python train.py in /home", []Step{
		{Open, 0, 0, 0, "/env/a /b\xff\n.pyc"}, {Load, 131072, 4096, 0, "/env/lib.so"}, {Miss, 0, 0, 0, "/data"}, {Read, 8, 4 << 20, 2, "/data/a"},
	}}
	if got, err := decode(zipped([]byte(stored1))); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%+v: %v", got, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(stored1))
	f.Add([]byte(stored1[:40]))
	f.Fuzz(func(t *testing.T, text []byte) {
		p, err := decode(zipped(text))
		if err != nil {
			return
		}
		var out bytes.Buffer
		if err := p.encode(&out); err != nil {
			t.Fatal(err)
		}
		if again, err := decode(&out); err != nil || !reflect.DeepEqual(again, p) {
			t.Errorf("%+v became %+v: %v", p, again, err)
		}
	})
}

func TestANameSurvivesChangedArguments(t *testing.T) {
	for command, want := range map[string]string{
		"python train.py --lr 0.1 eval.py":         "python train.py in /x",
		"torchrun --nproc-per-node 8 train.py a=1": "torchrun train.py in /x",
		"python -u -m trainer.main --seed 3":       "python trainer.main in /x",
		"./tool --seed 3":                          "./tool in /x",
	} {
		if got := NameOf("/x", command); got != want {
			t.Errorf("%s: %q, want %q", command, got, want)
		}
	}
}

func TestOnlySoManyAreKept(t *testing.T) {
	root := t.TempDir()
	for i := range profileLimit + 3 {
		if err := (&Profile{Name: fmt.Sprint(i)}).save(root); err != nil {
			t.Fatal(err)
		}
	}
	if kept := len(All(root)); kept != profileLimit || Clear(root) != nil || len(All(root)) != 0 {
		t.Errorf("%d were kept, and %d are left", kept, len(All(root)))
	}
}
