package atomicfile

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestALogThatAStreamGoesToIsAddedTo(t *testing.T) {
	for _, stream := range []**os.File{&os.Stdout, &os.Stderr} {
		log, err := os.Create(filepath.Join(t.TempDir(), "log"))
		if err != nil {
			t.Fatal(err)
		}
		before := *stream
		*stream = log
		fmt.Fprint(log, "job, ")
		err = Write(fmt.Sprint("/dev/fd/", log.Fd()), func(w io.Writer) error {
			_, err := io.WriteString(w, "summary, ")
			return err
		})
		fmt.Fprint(log, "script")
		*stream = before
		log.Close()
		if got, _ := os.ReadFile(log.Name()); err != nil || string(got) != "job, summary, script" {
			t.Errorf("the log holds %q, %v", got, err)
		}
	}
}
