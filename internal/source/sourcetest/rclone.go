package sourcetest

import (
	"os/exec"
	"testing"
)

// NeedS3Server skips a test unless the rclone on PATH has `serve s3`.
func NeedS3Server(t *testing.T) {
	t.Helper()
	if exec.Command("rclone", "serve", "s3", "--auth-key", "a,b", "--help").Run() != nil {
		t.Skip("this needs rclone 1.65 or later on PATH, which `make test` sees to")
	}
}
