package protocol

import "time"

// StillAfter is the age from which a file or folder has long been still. It also covers clocks that differ between machines.
const StillAfter = 24 * time.Hour

// EarnedTrust is how long a check may be relied on, of something that had not changed for so long: an eighth of that, up to --revalidate.
func EarnedTrust(unchangedFor, revalidate time.Duration) time.Duration {
	return min(max(unchangedFor/8, 0), revalidate)
}
