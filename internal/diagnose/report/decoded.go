package report

import (
	"fmt"

	"github.com/dustin/go-humanize"
)

func (s Summary) decodedLines() (lines []string) {
	d := s.Decoded
	switch {
	case d.Hits > 0:
		lines = append(lines, fmt.Sprintf("%s images came from %s of decoded pixels, which saved %.1f s of processor time; storing took %.1f s",
			humanize.Comma(d.Hits), Bytes(d.Bytes), max(d.SavedSeconds, 0), d.StoreSeconds))
	case d.Bytes > 0:
		lines = append(lines, fmt.Sprintf("kept %s of decoded pixels for later epochs and jobs, which took %.1f s of processor time", Bytes(d.Bytes), d.StoreSeconds))
	}
	if all := d.PreparedHits + d.PreparedMade; all > 0 {
		line := fmt.Sprintf("%s of %s samples that could be kept came from the prepared cache", humanize.Comma(d.PreparedHits), humanize.Comma(all))
		if d.PreparedRandom > 0 {
			line += "; random augmentations were reused, which changes training"
		}
		lines = append(lines, line)
	}
	if d.Damaged > 0 {
		lines = append(lines, fmt.Sprintf("stored samples that were damaged, and made afresh: %s", humanize.Comma(d.Damaged)))
	}
	if d.TransferBytes > 0 {
		lines = append(lines, fmt.Sprintf("copied %s to the device in %.1f s", Bytes(d.TransferBytes), d.TransferSeconds))
	}
	return lines
}
