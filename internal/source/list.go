package source

import "os"

// listingLimit is the most names that are taken from one folder.
const listingLimit = 1 << 20

// List returns a folder's names in their stored order, those of folders with a final slash.
func List(folder string) (names []string) {
	dir, err := os.Open(folder)
	if err != nil {
		return nil
	}
	defer dir.Close()
	for err == nil && len(names) < listingLimit {
		var some []os.DirEntry
		some, err = dir.ReadDir(4096)
		for _, entry := range some {
			if entry.IsDir() {
				names = append(names, entry.Name()+"/")
			} else {
				names = append(names, entry.Name())
			}
		}
	}
	return names
}
