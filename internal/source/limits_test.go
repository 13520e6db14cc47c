package source

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
)

func TestASourceWhoseRequestsHangLeavesOthersTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := NewLimits(Bounds{Requests: 2, AllRequests: 5, SourceOf: func(name string) string { return name[:1] }})
		ctx, end := context.WithCancel(t.Context())
		defer end()
		began := make(chan string, 12)
		for _, name := range strings.Fields("a1 a2 a3 a4 b1 b2 b3 c1 c2") {
			go func() {
				_ = limits.Request(ctx, name, func() error {
					began <- name
					<-ctx.Done()
					return nil
				})
			}()
			synctest.Wait()
		}
		var got []string
		for len(began) > 0 {
			got = append(got, <-began)
		}
		if strings.Join(got, " ") != "a1 a2 b1 b2 c1" {
			t.Errorf("%v are in flight", got)
		}
	})
}

func TestAPathIsTakenToBeOnTheMountThatItsLinkWasSeenToLeadTo(t *testing.T) {
	var places Places
	link := filepath.Join(t.TempDir(), "data")
	if err := os.Symlink("/proc", link); err != nil {
		t.Fatal(err)
	}
	if _, err := places.Locate(link + "/version"); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("/proc/version", link+".txt"); err != nil {
		t.Fatal(err)
	}
	if _, err := places.stat(link+".txt", nil); err != nil || places.LikelyMount(link+".jpg") != "/proc" {
		t.Errorf("a file beside a link leads to %s (%v)", places.LikelyMount(link+".jpg"), err)
	}
	if places.Forget(); places.LikelyMount(link+"/unseen/folder/file") != "/proc" || places.LikelyMount(link+"2/file") == "/proc" {
		t.Errorf("%s leads to %s", link, places.LikelyMount(link+"/unseen/folder/file"))
	}
}
