package host

import "github.com/prometheus/procfs"

// EachOpenFile calls found with the path of each file that is open or mapped in a process that
// this one may inspect. It takes some milliseconds for each large process.
func EachOpenFile(found func(path string)) {
	processes, _ := procfs.AllProcs() // what cannot be read holds nothing that can be known
	for _, process := range processes {
		// Descriptors come first, since a file is mapped before its descriptor is closed.
		targets, err := process.FileDescriptorTargets()
		if err != nil {
			continue
		}
		for _, target := range targets {
			found(target)
		}
		mappings, _ := process.ProcMaps()
		for _, mapping := range mappings {
			found(mapping.Pathname)
		}
	}
}
