package cli

import (
	"fmt"
	"os"
	"strings"

	"gofetch/internal/config"
	"gofetch/internal/diagnose/metrics"
	"gofetch/internal/escape"
	"gofetch/internal/protocol"
	"gofetch/internal/stats"
)

// recordDaemon prepares a daemon's metrics, for record to start once its board has an address.
func recordDaemon(settings config.Metrics) (record func(board string), stop func(), err error) {
	if err := allWritable(map[string]config.Path{"metrics": settings.CSV}); err != nil {
		return nil, nil, err
	}
	var recorder *metrics.Recorder
	if recorder, err = newRecorder(settings); err != nil {
		return nil, nil, err
	}
	complain := func(err error) {
		if err != nil {
			fmt.Fprintln(os.Stderr, "gofetch: the metrics were not all written:", escape.Text(err.Error()))
		}
	}
	record = func(address string) {
		_, path, _ := strings.Cut(address, ":")
		board, err := protocol.OpenPath(path)
		if complain(err); err == nil {
			recorder.Start(func() stats.Status { return stats.Read(board) })
		}
	}
	return record, func() { _, err := recorder.Stop(); complain(err) }, nil
}
